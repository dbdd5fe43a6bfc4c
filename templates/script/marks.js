// A turn's findings. Each has a tag, and one is spelt out: that in focus, or the worst that is new to the conversation.

function proofView(proof, finding, focus) {
  return h(
    "a.proof",
    { href: proofLink(proof, finding), "aria-current": samePlace(proof, focus) },
    h("span.who", callName(proof.side, proof.number)),
    h("code.where", proof.where),
    h("code.value", proof.value),
    icon("arrow"),
  );
}

function markView(mark, focus) {
  const finding = FINDINGS[mark.finding];
  const tone = toneOf(finding);
  return h(
    `div.mark.${tone}`,
    h("span.standing", icon(tone), standingOf(finding)),
    h("p", prose(mark.message), " ", h("a", { href: `#finding-${mark.finding}` }, "See the fix")),
    focus?.finding === mark.finding &&
      h(
        "div.proofs",
        mark.proofs.map((proof) => proofView(proof, mark.finding, focus)),
      ),
  );
}

function findingTag(place, href) {
  const finding = FINDINGS[place];
  const tone = toneOf(finding);
  return h(`a.tag.${tone}`, { href, title: `${standingOf(finding)}: ${finding.message}` }, icon(tone), finding.rule);
}

function marksView(entry, focus) {
  const marks =
    entry.detail?.marks ??
    entry.findings.map((finding) => ({ finding, message: FINDINGS[finding].message, proofs: [] }));
  const earlier = THREADS.get(entry.thread).slice(0, entry.turn - 1);
  const isNews = (place) =>
    gravity(FINDINGS[place]) < TONES.indexOf("note") && !earlier.some((one) => one.findings.includes(place));
  const spelt = focus?.finding ?? entry.findings.find(isNews);
  const tags = entry.findings.map((place) => {
    const proof = marks.find((mark) => mark.finding === place)?.proofs.at(-1);
    return findingTag(place, proof ? proofLink(proof, place) : link({ call: entry.key, finding: place }));
  });
  return [
    tags.length > 0 && h("div.tags", tags),
    marks.filter((mark) => mark.finding === spelt).map((mark) => markView(mark, focus)),
  ];
}
