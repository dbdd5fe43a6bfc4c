// Keeps the reader's place while a part of the page is drawn again.

import { query } from "page/dom.js";

/** @type {(parent: Element, selector: string) => HTMLElement[]} */
const all = (parent, selector) => [...parent.querySelectorAll(selector)].filter((one) => one instanceof HTMLElement);

/**
 * Returns a name by which a fold or a control is recognised after it is drawn again.
 * @param {Element} node
 * @returns {string}
 */
function nameOf(node) {
  if (node.id) return node.id;
  if (node.matches("summary") && node.parentElement) return `${nameOf(node.parentElement)} summary`;
  const label = query(node, ":scope > summary .position") ?? query(node, ":scope > summary") ?? node;
  const side = node.closest(".column")?.getAttribute("data-side");
  return [side, node.className, node.getAttribute("href") ?? node.getAttribute("data-tab") ?? label.textContent].join();
}

/** @type {(parent: Element, wasOpen: Map<string, boolean>) => void} */
function restoreFolds(parent, wasOpen) {
  for (const fold of parent.querySelectorAll("details")) {
    const open = wasOpen.get(nameOf(fold)) ?? fold.open;
    if (open === fold.open) continue;
    fold.open = open;
    fold.dispatchEvent(new Event("toggle")); // so that it draws its content now, which may hold further folds
    restoreFolds(fold, wasOpen);
  }
}

/**
 * Runs `draw`, and restores what the reader had opened, scrolled to and focused within `parent`.
 * @type {(parent: Element, draw: () => void) => void}
 */
export function keepingState(parent, draw) {
  const wasOpen = new Map([...parent.querySelectorAll("details")].map((fold) => [nameOf(fold), fold.open]));
  const expanded = all(parent, ".expander").map((button) => button.ariaExpanded === "true");
  const scrolled = all(parent, ".pane, .scrolls").map((pane) => [pane.scrollLeft, pane.scrollTop]);
  const active = document.activeElement;
  const focused = active && active !== parent && parent.contains(active) && nameOf(active);
  draw();
  restoreFolds(parent, wasOpen);
  for (const [n, button] of all(parent, ".expander").entries()) if (expanded[n]) button.click();
  for (const [n, pane] of all(parent, ".pane, .scrolls").entries()) {
    if (scrolled[n]) pane.scrollTo(scrolled[n][0], scrolled[n][1]);
  }
  if (focused) {
    const same = all(parent, "a, button, summary, [tabindex]").find((one) => nameOf(one) === focused);
    same?.focus({ preventScroll: true });
  }
}

/**
 * Runs `draw`, and scrolls so that an element which was in view stays where it was.
 * It is the first in view of those that `selectors` name, each of which has an `id` or a `data-key`.
 * @type {(scroller: Element, selectors: string[], draw: () => void) => void}
 */
export function keepingScroll(scroller, selectors, draw) {
  const isPage = scroller === document.documentElement;
  const frame = isPage ? { top: 0, bottom: innerHeight } : scroller.getBoundingClientRect();
  /** @param {Element} node */
  function isInView(node) {
    const { top, bottom } = node.getBoundingClientRect();
    return bottom > frame.top && top < frame.bottom;
  }
  const anchor = selectors.flatMap((selector) => all(scroller, selector)).find(isInView);
  const top = anchor?.getBoundingClientRect().top ?? 0;
  const wasAtTop = scroller.scrollTop === 0;
  draw();
  if (!anchor || wasAtTop) return;
  const selector = anchor.id
    ? `#${CSS.escape(anchor.id)}`
    : `.${anchor.classList[0]}[data-key="${anchor.dataset.key}"]`;
  const same = anchor.isConnected ? anchor : query(scroller, selector);
  if (same) scroller.scrollTop += same.getBoundingClientRect().top - top;
}
