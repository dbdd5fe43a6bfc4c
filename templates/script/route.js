// What the page shows is in its address, so a link survives a reload. analysis/report/page/links.py writes some too.

const readRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(route) {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value != null && value !== ""))}`;
}

// A link that keeps the search, the filter and the order.
function link(route) {
  const { q, show, sort } = readRoute();
  return address({ ...route, q, show, sort });
}

function proofLink(proof, finding) {
  const { place, path, event } = proof;
  return link({ call: callKey(proof.side, proof.number), place, path, event, finding });
}

// The evidence that a route points at, if any.
function focusOf(route) {
  const call = CALLS.get(route.call);
  if (!call) return null;
  const event = route.event ? Number(route.event) : undefined;
  const finding = route.finding ? Number(route.finding) : undefined;
  return { side: call.side, number: call.number, place: route.place, path: route.path ?? "", event, finding };
}

const samePlace = (proof, focus) =>
  ["side", "number", "place", "path", "event"].every((key) => proof[key] === focus?.[key]);
