// Raw JSON, indented but with every token as it was sent: parsing it would hide repeated keys, escapes and big numbers.

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const LONGEST_TOKEN = 600;
const LINES_AT_ONCE = 1500;

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

// Gives the lines, and for each path the first and last of its lines.
function layOut(text) {
  const lines = [];
  const spans = new Map();
  const open = [];
  if (parsed(text) === undefined) return { lines, spans };
  const tokens = text.match(JSON_TOKEN);
  for (let n = 0; n < tokens.length; n++) {
    const token = tokens[n];
    if (token === ",") {
      lines.at(-1).comma = true;
    } else if (token === "}" || token === "]") {
      spans.get(open.pop().path)[1] = lines.push({ depth: open.length, value: token }) - 1;
    } else {
      const parent = open.at(-1);
      const key = parent?.object ? token : null;
      if (key) n += 2;
      const step = key ? `${parent.path ? "." : ""}${JSON.parse(key)}` : parent ? `[${parent.count++}]` : "";
      const path = (parent?.path ?? "") + step;
      let value = tokens[n];
      if ("{[".includes(value) && "}]".includes(tokens[n + 1])) value += tokens[++n];
      spans.set(path, [lines.length, lines.length]);
      lines.push({ depth: open.length, key, value, path });
      if (value === "{" || value === "[") open.push({ path, object: value === "{", count: 0 });
    }
  }
  return { lines, spans };
}

// The path itself, or else its nearest ancestor that is there. "" is the whole body.
function nearest(spans, path) {
  while (path && !spans.has(path)) path = path.slice(0, Math.max(path.lastIndexOf("."), path.lastIndexOf("["), 0));
  return path;
}

const isWithin = (path, ancestor) => path === ancestor || [".", "["].some((mark) => path.startsWith(ancestor + mark));

function jsonValue(value, whole) {
  const node = h(`span.${value[0] === '"' ? "string" : /^[{}[\]]/.test(value) ? "bracket" : "literal"}`);
  if (whole || value.length <= LONGEST_TOKEN) return fill(node, value);
  const more = counted(value.length - LONGEST_TOKEN, "more character");
  return fill(node, value.slice(0, LONGEST_TOKEN), h("button.more", { click: () => fill(node, value) }, more));
}

const citedLine = (proof, ...children) =>
  h(`div.line.${proof ? "cited" : ""}.${proof?.aimed ? "aimed" : ""}`, ...children);

function jsonLine(line, cited) {
  const node = citedLine(
    cited,
    { title: line.path },
    line.key && [h("span.key", line.key), ": "],
    jsonValue(line.value, cited && line.value.length < 20 * LONGEST_TOKEN),
    line.comma && ",",
  );
  node.style.setProperty("--depth", line.depth);
  return node;
}

const gapLine = (proof, words) =>
  h(`div.line.cited.absent.${proof.aimed ? "aimed" : ""}`, icon("warning"), h("b", proof.path), ` ${words}`);

// The path of each piece of evidence is highlighted, or its nearest ancestor. What is absent is written in.
function jsonView(text, wanted = []) {
  const { lines, spans } = layOut(text);
  if (!lines.length) return h(`pre.json.${wanted.length ? "cited" : ""}`, text);
  const cited = new Map();
  const gaps = new Map();
  for (const proof of wanted.toReversed()) {
    const found = nearest(spans, proof.path);
    const [first, last] = spans.get(found);
    const isGap = proof.absent && found !== proof.path;
    if (found || !isGap) for (let n = first; n <= last; n++) cited.set(n, proof);
    if (isGap) gaps.set(first, new Map(gaps.get(first)).set(proof.path, proof));
  }
  const gapsAt = (n) => [...(gaps.get(n)?.values() ?? [])].map((proof) => gapLine(proof, "is absent"));
  const draw = (start, end) =>
    lines.slice(start, end).map((line, n) => [jsonLine(line, cited.get(start + n)), gapsAt(start + n)]);
  function more(start, end) {
    const next = Math.min(start + LINES_AT_ONCE, end);
    const click = () => button.replaceWith(h("div", draw(start, next), more(next, end)));
    const button = h("button.more", { click }, counted(end - start, "more line"));
    return start < end && button;
  }
  const target = wanted.length ? spans.get(nearest(spans, wanted[0].path))[0] : 0;
  const start = target < LINES_AT_ONCE / 2 ? 0 : target - 100;
  const end = start + LINES_AT_ONCE;
  return h("div.json", more(0, start), draw(start, end), more(end, lines.length));
}
