// The entry point. It shows what the address names, and wires up the controls.

/** @import { Route } from "page/types.js" */
/** @import { Navigation } from "page/route.js" */
import { scrollToTurn, showNoTurn, showTurn } from "page/cards.js";
import { DATA } from "page/data.js";
import { byId, control, query } from "page/dom.js";
import { handleKey } from "page/keys.js";
import { fillFilters, showList } from "page/list.js";
import { address, onNavigate, readRoute } from "page/route.js";
import { highlightSearch, setSearch } from "page/search.js";

const THEME_KEY = "tapdiff-theme";
let summaryScroll = 0;

/** @param {boolean} wasInCalls */
function showSummary(wasInCalls) {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (target) target.scrollIntoView();
  else if (wasInCalls) scrollTo(0, summaryScroll);
}

/** @type {(route: Route, navigation: Navigation) => void} */
function showCalls(route, { keepScroll }) {
  setSearch(route.q);
  byId("to-calls").setAttribute("href", location.hash);
  const offered = [...byId("show").querySelectorAll("option")].map((option) => option.value);
  if (!offered.includes(route.show ?? "")) fillFilters(route.show);
  control("show").value = route.show ?? "";
  control("sort").value = route.sort ?? "";
  const chosen = showList(route);
  if (!chosen) {
    showNoTurn(route);
    highlightSearch();
    return;
  }
  const card = showTurn(chosen, route);
  const matches = highlightSearch();
  if (keepScroll) query(card, ".tabs [aria-pressed=true]")?.focus({ preventScroll: true });
  else scrollToTurn(chosen, card, route, matches);
}

/** @param {Navigation} navigation */
function render(navigation) {
  const route = readRoute();
  const wasInCalls = !byId("calls").hidden;
  const inCalls = Boolean(route.call || route.view);
  if (!wasInCalls) summaryScroll = scrollY;
  byId("summary").hidden = inCalls;
  byId("calls").hidden = !inCalls;
  byId("to-summary").ariaCurrent = inCalls ? null : "page";
  byId("to-calls").ariaCurrent = inCalls ? "page" : null;
  control("search").value = route.q ?? "";
  if (inCalls) showCalls(route, navigation);
  else showSummary(wasInCalls);
}

/** @param {Route} changes */
function narrowList(changes) {
  const { q, show, sort } = readRoute();
  const next = address({ view: "calls", q, show, sort, ...changes });
  if (byId("calls").hidden) history.pushState(null, "", next);
  else history.replaceState(null, "", next);
  render({});
}

/**
 * Storage may be denied to a local file or a sandboxed frame. The theme then lasts until a reload.
 * @type {<Value>(use: (storage: Storage) => Value) => Value | null}
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = dark ? "light" : "dark";
  dataset.theme = theme;
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
document.documentElement.classList.add("has-script");
byId("theme").addEventListener("click", switchTheme);
byId("search").addEventListener("input", () => narrowList({ q: control("search").value }));
byId("show").addEventListener("change", () => narrowList({ show: control("show").value }));
byId("sort").addEventListener("change", () => narrowList({ sort: control("sort").value }));
addEventListener("keydown", handleKey);
history.scrollRestoration = "manual";
if (DATA.start && !location.hash) history.replaceState(null, "", address({ call: DATA.start }));
onNavigate(render);
