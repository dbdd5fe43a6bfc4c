// Builds elements. Strings only ever become text nodes, and the page's policy forbids parsing markup.

const byId = (id) => document.getElementById(id);

// Control characters, and the marks that reorder a line, are spelt out.
const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
const printable = (text) => text.replace(CONTROLS, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) node.append(typeof child === "string" ? printable(child) : child);
  }
  return node;
}

// A selector such as "span.tag.quiet", then optional attributes, then children. Falsy children are skipped.
function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, rest);
}

const SVG = document.querySelector("svg").namespaceURI;
const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
const svg = (selector, ...rest) => build((tag) => document.createElementNS(SVG, tag), selector, rest);
const icon = (name) => svg(`svg.icon.${name}`, { "aria-hidden": true }, svg("use", { href: `#icon-${name}` }));
const aside = (...children) => h("p.aside", children);
const tag = (text, tone = "") => h(`span.tag.${tone}`, text);
const prose = (text) => text.split(/`([^`]*)`/).map((piece, n) => (n % 2 ? h("code", piece) : piece));

// Its content is drawn when it is first opened.
function fold(summary, draw, open = false) {
  const body = h("div", open && draw());
  const toggle = () => body.hasChildNodes() || fill(body, draw());
  return h("details.fold", { open, toggle }, h("summary", icon("chevron"), summary), body);
}

function copyButton(label, text) {
  const caption = h("span", { "aria-live": "polite" }, label);
  async function click() {
    try {
      await navigator.clipboard.writeText(text());
      caption.textContent = "Copied";
      setTimeout(() => (caption.textContent = label), 1500);
    } catch {
      // Browsers withhold the clipboard from a page on plain HTTP, as many CI servers serve it.
      const field = h("textarea.copy", { readonly: true, "aria-label": label, blur: () => field.remove() });
      field.value = text();
      button.after(field);
      field.focus();
      field.select();
    }
  }
  const button = h("button.small", { click }, icon("copy"), caption);
  return button;
}

const spell = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${spell(count)} ${noun}${count === 1 ? "" : "s"}`;
const spellMs = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${Math.round(ms)} ms`);
const spellBytes = (size) => (size < 1000 ? `${size} B` : `${spell(Math.round(size / 100) / 10)} kB`);
const percent = (share) => `${(share * 100).toFixed(2)}%`;
