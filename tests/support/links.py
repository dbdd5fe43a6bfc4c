"""Follows every link of a page in a browser, and says which do not land on what they name."""

import json
import re
from urllib.parse import parse_qsl

from tapdiff.analysis.report.html.links import call_key

# Starts from the summary and the list, and goes on through every tab and fold of each turn that it reaches.
FOLLOW_LINKS = """() => {
  const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
  const text = (selector, parent = document) => parent.querySelector(selector)?.textContent ?? null;
  const links = new Map();
  function collect(selector) {
    for (const link of all(`${selector} a[href]`)) {
      const label = link.textContent.trim();
      const name = text(".call-name", link) ?? (link.matches(".ref") ? label.match(/^(\\w+ )?#\\d+/)?.[0] : null);
      const value = text(".value", link) ?? (link.matches(".path") && text(".text", link.closest(".block, td")));
      const href = link.getAttribute("href");
      if (!links.has(href + label)) links.set(href + label, { href, label, name, value: value || null });
    }
  }
  function follow(href) {
    history.replaceState(null, "", href);
    dispatchEvent(new Event("hashchange"));
  }
  collect("#summary");
  follow("#view=calls");
  collect("#list");
  const explored = new Set();
  for (const link of links.values()) {
    follow(link.href);
    if (document.getElementById("calls").hidden) {
      link.section = document.getElementById(link.href.slice(1)) !== null;
      continue;
    }
    link.shown = all(".chosen .strip b").map((name) => name.textContent);
    link.listed = document.querySelector(".entry[aria-current]") !== null;
    const side = link.href.match(/call=([a-z]+)-/)?.[1];
    const panel = all(`.chosen .panel [data-side=${side}]`)[0] ?? all(".chosen .panel")[0];
    if (!panel) continue;
    const focused = all(".focused", panel);
    const marks = focused.length ? focused : all(".cited, .timeline", panel);
    link.marked = marks.map((mark) => mark.textContent.trim());
    link.paths = focused.map((mark) => mark.title);
    link.events = marks.map((mark) => text(":scope > summary .position", mark.closest(".event") ?? mark));
    link.absent = marks.some((mark) => mark.matches(".absent"));
    if (explored.has(String(link.shown))) continue;
    explored.add(String(link.shown));
    collect(".chosen");
    for (const tab of all(".chosen .tabs button:enabled").map((button) => button.dataset.tab)) {
      follow(`#call=${link.shown.at(-1).replace(" #", "-").replace("#", "")}&tab=${tab}`);
      collect(".chosen");
    }
  }
  return [...links.values()];
}"""


def wrong_links(links, result):
    """Returns a line for each of the links that `FOLLOW_LINKS` gave that went wrong."""
    calls = {call_key(result, call): call for side in result.sides for call in side.capture.calls}
    problems = ((link, _problem(link, calls, result)) for link in links)
    return [f"{link['label'][:120]!r} ({link['href']}) {problem}" for link, problem in problems if problem]


def _problem(link, calls, result):
    route = dict(parse_qsl(link["href"][1:]))
    if "section" in link:
        return not link["section"] and "leads to no section"
    if not (link["shown"] and link["listed"]):
        return "shows no turn"
    if "call" not in route:
        return None
    call = calls[route["call"]]
    name = result.name_of(call)
    if name not in link["shown"] or not name.endswith(link.get("name") or ""):
        return f"shows {link['shown']}"
    if "place" not in route:
        return None
    if not link["marked"]:
        return "marks nothing"
    return _place_problem(link, route, call) or _value_problem(link, route, call, result)


def _place_problem(link, route, call):
    if link["absent"]:
        return link["value"] and not link["value"].startswith("(") and f"marks {link['marked']} as absent"
    if "event" in route and route["event"] not in link["events"]:
        return f"marks the events {set(link['events'])}"
    in_one_body = route["place"] == "request" or (route["place"] == "response" and not call.stream)
    if not (in_one_body and (path := route.get("path"))):
        return None
    if path.startswith(("header ", "url.")):
        start = path.removeprefix("header ").rstrip("*") if " " in path else call.method
        return not link["marked"][0].lower().startswith(start.lower()) and f"marks {link['marked'][:3]}"
    pattern = re.sub(r"\\\[(?!\d).*?\\\]", r"\\[\\d+\\]", re.escape(path.partition(" ")[0]))  # as for include[logprobs]
    return not re.fullmatch(pattern, "".join(link["paths"][:1])) and f"marks the path {link['paths'][:1]}"


def _value_problem(link, route, call, result):
    """A value may be tapdiff's own description. One that was sent must be in what is marked."""
    if not link["value"] or "path" not in route or re.search(r"\[[a-z]", route["path"]):
        return None
    (exchange,) = result.side_of(call).capture.exchanges([call])
    sent = exchange.request_body if route["place"] == "request" else exchange.response_body
    value = _plain(link["value"])[:60]
    if value in _plain(sent.decode(errors="replace")) and value not in _plain("".join(link["marked"])):
        return f"marks {link['marked'][:3]}"
    return None


def _plain(text):
    """Returns the text without what quoting, indenting and shortening add."""
    unescaped = re.sub(r"\\u[0-9a-f]{4}", lambda escape: json.loads(f'"{escape[0]}"'), text)
    return re.sub(r'[\s"\\…]', "", unescaped)
