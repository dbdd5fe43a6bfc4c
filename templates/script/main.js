// Shows what the address says, and wires up the controls.

let summaryScroll = 0;

function showSummary(wasInCalls) {
  const target = byId(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
  if (target) target.scrollIntoView();
  else if (wasInCalls) scrollTo(0, summaryScroll);
}

function showCalls(route, stay) {
  setSearch(route.q);
  byId("to-calls").setAttribute("href", location.hash);
  if (![...byId("show").options].some((option) => option.value === (route.show ?? ""))) fillFilters(route.show);
  for (const name of ["show", "sort"]) byId(name).value = route[name] ?? "";
  const chosen = showList(route);
  if (chosen) showTurn(chosen, route);
  else showNothing(route);
  const matches = highlightSearch();
  if (chosen && !stay) scrollToTurn(chosen, route, matches);
}

function show({ stay = false } = {}) {
  const route = readRoute();
  const [wasInCalls, calls] = [inCalls(), Boolean(route.call || route.view)];
  if (!wasInCalls) summaryScroll = scrollY;
  byId("summary").hidden = calls;
  byId("calls").hidden = !calls;
  byId("to-summary").ariaCurrent = calls ? null : "page";
  byId("to-calls").ariaCurrent = calls ? "page" : null;
  byId("search").value = route.q ?? "";
  if (calls) showCalls(route, stay);
  else showSummary(wasInCalls);
}

// Moves within the conversations, without a step in the browser's history.
function go(route, options = {}) {
  history.replaceState(null, "", link(route));
  show(options);
  if (options.stay) document.querySelector(".chosen .tabs [aria-pressed=true]").focus({ preventScroll: true });
}

function narrowDown(changes) {
  const { q, show: filter, sort } = readRoute();
  history[inCalls() ? "replaceState" : "pushState"](
    null,
    "",
    address({ view: "calls", q, show: filter, sort, ...changes }),
  );
  show();
}

// Storage may be denied to a local file or a sandboxed frame. The theme then lasts until a reload.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  stored((storage) => storage.setItem("tapdiff-theme", root.dataset.theme));
}

document.documentElement.dataset.theme = stored((storage) => storage.getItem("tapdiff-theme")) ?? "";
document.documentElement.classList.add("has-script");
byId("theme").addEventListener("click", switchTheme);
byId("search").addEventListener("input", (event) => narrowDown({ q: event.target.value }));
for (const name of ["show", "sort"])
  byId(name).addEventListener("change", (event) => narrowDown({ [name]: event.target.value }));
addEventListener("hashchange", () => show());
history.scrollRestoration = "manual";
if (DATA.start && !location.hash) history.replaceState(null, "", address({ call: DATA.start }));
show();
