"""Removes the differences that a second run of BEFORE shows to be noise."""

from collections import Counter

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, rank

type HitsByPair = dict[Turn | None, Hits]  # by the pair's turn in BEFORE; None for the runs as a whole

_SIZE_MARGIN = 1.5  # two runs are a small sample of the noise


def without_noise(found: HitsByPair, noise: HitsByPair) -> HitsByPair:
    """What the app sends must vary at the same turn to be noise. A model may vary anywhere, as often as it did."""
    all_noise = [entry for hits in noise.values() for entry in hits]
    largest = {(rule.name, hit.cause): hit for rule, hit in sorted(all_noise, key=lambda entry: entry[1].size)}
    noise_counts = Counter((rule.name, hit.cause) for rule, hit in all_noise)
    counts = Counter((rule.name, hit.cause) for hits in found.values() for rule, hit in hits)

    def is_noise(turn: Turn | None, rule: Rule, hit: Hit) -> bool:
        key = (rule.name, hit.cause)
        if key not in noise_counts:
            return False
        if (turn is None or rule.party != "app") and counts[key] <= noise_counts[key]:
            return _no_worse(rule, hit, largest[key])
        at_this_turn = noise.get(turn, ()) if turn else ()
        return any((other.name, seen.cause) == key and _no_worse(rule, hit, seen) for other, seen in at_this_turn)

    return {turn: [entry for entry in hits if not is_noise(turn, *entry)] for turn, hits in found.items()}


def _no_worse(rule: Rule, hit: Hit, noise: Hit) -> bool:
    return rank(rule, hit) >= rank(rule, noise) and hit.size <= _SIZE_MARGIN * noise.size
