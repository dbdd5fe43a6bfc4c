// What the page shows is in its address, so a link survives a reload. analysis/report/html/links.py writes some too.

/** @import { DetailView, EvidenceView, Focus, Route } from "page/types.js" */
import { CALLS, CELLS, callKey, sameCall } from "page/data.js";

/** @typedef {Partial<Record<keyof Route, string | number>>} RouteFields */
/**
 * @typedef {object} Navigation
 * @property {boolean} [keepScroll] The reader only chose another tab.
 * @property {boolean} [keepPlace] The reader did nothing, and new data has arrived.
 */

/** @type {(navigation: Navigation) => void} */
let render;

/** @returns {Route} */
export const readRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {RouteFields} route */
export function address(route) {
  const fields = Object.entries(route).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(fields.map(([name, value]) => [name, String(value)]))}`;
}

/**
 * Returns an address that keeps the search, the filter and the order.
 * @param {RouteFields} route
 */
export function link(route) {
  const { q, show, sort } = readRoute();
  return address({ ...route, q, show, sort });
}

/** @type {(evidence: EvidenceView, finding: number) => string} */
export function evidenceLink(evidence, finding) {
  const { place, path, event } = evidence;
  return link({ call: callKey(evidence), place, path, event, finding });
}

/**
 * Calls `listener` now, and whenever the address changes.
 * @param {(navigation: Navigation) => void} listener
 */
export function onNavigate(listener) {
  render = listener;
  addEventListener("hashchange", () => render({}));
  render({});
}

/**
 * Moves within the conversations.
 * @type {(route: RouteFields, navigation?: Navigation) => void}
 */
export function go(route, navigation = {}) {
  if (link(route) !== location.hash) history.pushState(null, "", link(route));
  render(navigation);
}

/** @type {(route: Route) => Focus | null} */
export function focusOf(route) {
  const call = CALLS.get(route.call ?? "");
  if (!call) return null;
  const event = route.event ? Number(route.event) : undefined;
  const finding = route.finding ? Number(route.finding) : undefined;
  const { place, path = "", cell } = route;
  return { side: call.side, number: call.number, place, path, event, finding, cell };
}

/** @type {(evidence: EvidenceView, focus: Focus | null) => boolean} */
export const isFocused = (evidence, focus) =>
  sameCall(evidence, focus) &&
  evidence.place === focus?.place &&
  evidence.path === focus.path &&
  evidence.event === focus.event;

/**
 * Returns the evidence of the table cell or the finding in focus.
 * @type {(detail: DetailView, focus: Focus | null) => EvidenceView[]}
 */
export function relatedEvidence(detail, focus) {
  if (focus?.cell) return CELLS[focus.cell]?.evidence ?? [];
  return detail.hits.filter((hit) => hit.finding === focus?.finding).flatMap((hit) => hit.evidence);
}
