// Builds elements. Strings only ever become text nodes, and the page's policy forbids parsing markup.

/** @import { Attributes, Child } from "page/types.js" */

// biome-ignore lint/suspicious/noControlCharactersInRegex: it finds them, and the marks that reorder a line.
const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
const COPIED_MS = 1500;

/** @param {string} text */
const printable = (text) => text.replace(CONTROLS, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

/**
 * Returns an element that the templates are known to hold.
 * @param {string} id
 */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {"search" | "show" | "sort"} id */
export const control = (id) => /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(id));

/** @type {(parent: ParentNode, selector: string) => HTMLElement | null} */
export const query = (parent, selector) => parent.querySelector(selector);

/** @type {(node: Element, child: Child) => void} */
function append(node, child) {
  if (Array.isArray(child)) for (const each of child) append(node, each);
  else if (child) node.append(typeof child === "string" ? printable(child) : child);
}

/** @type {<E extends Element>(node: E, ...children: Child[]) => E} */
export function fill(node, ...children) {
  node.replaceChildren();
  append(node, children);
  return node;
}

/** @type {<E extends Element>(create: (tag: string) => E, selector: string, rest: (Attributes | Child)[]) => E} */
function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, String(value));
  }
  return fill(node, /** @type {Child[]} */ (rest));
}

/**
 * Builds an element from a selector such as "span.tag.quiet", then optional attributes, then children.
 * @type {(selector: string, ...rest: (Attributes | Child)[]) => HTMLElement}
 */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

const SVG = document.getElementsByTagName("svg")[0].namespaceURI;

/** @type {(selector: string, ...rest: (Attributes | Child)[]) => Element} */
export const svg = (selector, ...rest) => build((tag) => document.createElementNS(SVG, tag), selector, rest);

/** @param {string} name */
export const icon = (name) => svg(`svg.icon.${name}`, { "aria-hidden": true }, svg("use", { href: `#icon-${name}` }));

/** @param {Child[]} children */
export const aside = (...children) => h("p.aside", children);

/** @type {(text: Child, tone?: string) => HTMLElement} */
export const tag = (text, tone = "") => h(`span.tag.${tone}`, text);

/**
 * Returns the text with its `quoted` parts as code.
 * @param {string} text
 */
export const prose = (text) => text.split(/`([^`]*)`/).map((piece, n) => (n % 2 ? h("code", piece) : piece));

/**
 * Returns a fold whose content is drawn when it is first opened.
 * @type {(summary: Child, draw: () => Child, open?: boolean) => HTMLElement}
 */
export function fold(summary, draw, open = false) {
  const body = h("div", open && draw());
  const toggle = () => body.hasChildNodes() || fill(body, draw());
  return h("details.fold", { open, toggle }, h("summary", icon("chevron"), summary), body);
}

/** @type {(label: string, text: () => string) => HTMLElement} */
export function copyButton(label, text) {
  const caption = h("span", { "aria-live": "polite" }, label);
  async function click() {
    try {
      await navigator.clipboard.writeText(text());
      fill(caption, "Copied");
      setTimeout(() => fill(caption, label), COPIED_MS);
    } catch {
      // Browsers withhold the clipboard from a page on plain HTTP, as many CI servers serve it.
      const attributes = { readonly: true, "aria-label": label, blur: () => field.remove() };
      const field = /** @type {HTMLTextAreaElement} */ (h("textarea.copy", attributes));
      field.value = text();
      button.after(field);
      field.focus();
      field.select();
    }
  }
  const button = h("button.small", { click }, icon("copy"), caption);
  return button;
}

/**
 * Scrolls a pane, and not the page, until a node inside it is in view.
 * @type {(node: Element, pane: Element) => void}
 */
export function reveal(node, pane) {
  const [inner, outer] = [node, pane].map((one) => one.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom - 40) {
    pane.scrollTop += inner.top - outer.top - outer.height / 4;
  }
}
