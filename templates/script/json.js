// Raw JSON, indented but with every token as it was sent: parsing it would hide repeated keys, escapes and big numbers.

/** @import { Attributes, Child, Highlighted } from "page/types.js" */
import { fill, h, icon } from "page/dom.js";
import { counted } from "page/format.js";

/** @typedef {{ depth: number, value: string, key?: string, path?: string, comma?: boolean }} JsonLine */
/** @typedef {Map<string, [first: number, last: number]>} Spans */

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const LONGEST_TOKEN = 600;
const LONGEST_CITED_TOKEN = 12_000;
const LINES_AT_ONCE = 1500;
const LINES_ABOVE_EVIDENCE = 100;

/**
 * Returns the value, or undefined for text that is not JSON.
 * @param {string} text
 */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Returns the lines, and for each path the first and last of its lines.
 * @param {string} text
 */
export function layOut(text) {
  /** @type {JsonLine[]} */
  const lines = [];
  /** @type {Spans} */
  const spans = new Map();
  /** @type {{ path: string, span: number[], isObject: boolean, count: number }[]} */
  const open = [];
  const tokens = parsed(text) === undefined ? [] : (text.match(JSON_TOKEN) ?? []);
  for (let n = 0; n < tokens.length; n++) {
    const token = tokens[n];
    const parent = open.at(-1);
    if (token === ",") {
      lines[lines.length - 1].comma = true;
    } else if (parent && (token === "}" || token === "]")) {
      open.pop();
      parent.span[1] = lines.length;
      lines.push({ depth: open.length, value: token });
    } else {
      const key = parent?.isObject ? token : undefined;
      let path = parent?.path ?? "";
      if (key) {
        const name = JSON.parse(key);
        // The same spelling as `path_suffix` in analysis/diff/change.py.
        path += path ? `.${/[\s"]/.test(name) ? JSON.stringify(name) : name}` : name;
        n += 2;
      } else if (parent) {
        path += `[${parent.count++}]`;
      }
      let value = tokens[n];
      if ("{[".includes(value) && "}]".includes(tokens[n + 1])) value += tokens[++n];
      /** @type {[number, number]} */
      const span = [lines.length, lines.length];
      spans.set(path, span);
      lines.push({ depth: open.length, key, value, path });
      if (value === "{" || value === "[") open.push({ path, span, isObject: value === "{", count: 0 });
    }
  }
  return { lines, spans };
}

/**
 * Returns the path itself, or else its nearest ancestor that is there. "" is the whole body.
 * @type {(spans: Spans, path: string) => string}
 */
export function nearest(spans, path) {
  if (!path || spans.has(path)) return path;
  return nearest(spans, path.slice(0, Math.max(path.lastIndexOf("."), path.lastIndexOf("["), 0)));
}

/**
 * Puts the position in where a path names an element by its value, as in `include[logprobs]`, or not at all (`[]`).
 * @type {(lines: JsonLine[], path: string) => string}
 */
function withPositions(lines, path) {
  const [, list, name, rest] = path.match(/^(.*)\[(|[^\d\]][^\]]*)\](.*)$/) ?? [];
  /** @param {JsonLine} line */
  const fits = (line) =>
    line.path?.replace(/\[\d+\](?!.*\[)/, "[]") === `${list}[]${rest}` && (!name || parsed(line.value) === name);
  return (list && lines.find(fits)?.path) || path;
}

/** @type {(path: string, ancestor: string) => boolean} */
export const isWithin = (path, ancestor) =>
  path === ancestor || path.startsWith(`${ancestor}.`) || path.startsWith(`${ancestor}[`);

/** @type {(value: string, longest: number) => HTMLElement} */
function jsonValue(value, longest) {
  const node = h(`span.${value[0] === '"' ? "string" : /^[{}[\]]/.test(value) ? "bracket" : "literal"}`);
  if (value.length <= longest) return fill(node, value);
  const more = counted(value.length - LONGEST_TOKEN, "more character");
  return fill(node, value.slice(0, LONGEST_TOKEN), h("button.more", { click: () => fill(node, value) }, more));
}

/** @type {(cited: Highlighted | undefined, ...rest: (Attributes | Child)[]) => HTMLElement} */
export const citedLine = (cited, ...rest) =>
  h(`div.line.${cited ? "cited" : ""}.${cited?.focused ? "focused" : ""}`, ...rest);

/** @type {(line: JsonLine, cited: Highlighted | undefined) => HTMLElement} */
function jsonLine(line, cited) {
  const node = citedLine(
    cited,
    { title: line.path },
    line.key && [h("span.key", line.key), ": "],
    jsonValue(line.value, cited ? LONGEST_CITED_TOKEN : LONGEST_TOKEN),
    line.comma && ",",
  );
  node.style.setProperty("--depth", String(line.depth));
  return node;
}

/**
 * Returns a line that stands for something that was not sent.
 * @type {(cited: Highlighted, words: string) => HTMLElement}
 */
export const absentLine = (cited, words) =>
  h(`div.line.cited.absent.${cited.focused ? "focused" : ""}`, icon("warning"), h("b", cited.path), ` ${words}`);

/**
 * Draws JSON with each wanted path highlighted, or its nearest ancestor. What is absent is written in.
 * @type {(text: string, places: Highlighted[]) => HTMLElement}
 */
export function jsonView(text, places) {
  const { lines, spans } = layOut(text);
  const wanted = places.map((one) => ({ ...one, path: withPositions(lines, one.path) }));
  if (!lines.length) return h(`pre.json.${wanted.length ? "cited" : ""}`, text);
  /** @param {string} path */
  const spanOf = (path) => spans.get(nearest(spans, path)) ?? [0, 0];

  /** @type {Map<number, Highlighted>} */
  const cited = new Map();
  /** @type {Map<string, { after: number, draw: () => HTMLElement }>} */
  const absences = new Map();
  for (const one of wanted.toReversed()) {
    const found = nearest(spans, one.path);
    const [first, last] = spanOf(one.path);
    if (one.absent && found === one.path && found.endsWith("]")) {
      // Another element has moved up into the place of the missing one, and is not at fault.
      absences.set(one.path, { after: first - 1, draw: () => absentLine(one, "should come here, and is absent") });
      continue;
    }
    if (one.value?.startsWith("(no ") && found === one.path && first < last) {
      // The list lacks something, as in "(no system message)". What it holds is not at fault.
      absences.set(one.path, { after: first, draw: () => absentLine(one, `has ${one.value?.slice(1, -1)}`) });
      continue;
    }
    const isAbsent = one.absent && found !== one.path;
    if (found || !isAbsent) for (let n = first; n <= last; n++) cited.set(n, one);
    if (isAbsent) absences.set(one.path, { after: first, draw: () => absentLine(one, "is absent") });
  }

  /** @param {number} n */
  const absentAfter = (n) => [...absences.values()].filter((one) => one.after === n).map((one) => one.draw());
  /** @type {(start: number, end: number) => Child} */
  const draw = (start, end) =>
    lines.slice(start, end).map((line, n) => [jsonLine(line, cited.get(start + n)), absentAfter(start + n)]);
  /** @type {(start: number, end: number) => Child} */
  function more(start, end) {
    if (start >= end) return null;
    const next = Math.min(start + LINES_AT_ONCE, end);
    const click = () => button.replaceWith(h("div", draw(start, next), more(next, end)));
    const button = h("button.more", { click }, counted(end - start, "more line"));
    return button;
  }

  const target = wanted.length ? spanOf(wanted[0].path)[0] : 0;
  const start = target < LINES_AT_ONCE / 2 ? 0 : target - LINES_ABOVE_EVIDENCE;
  const end = start + LINES_AT_ONCE;
  return h("div.json", more(0, start), draw(start, end), more(end, lines.length));
}
