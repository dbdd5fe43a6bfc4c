"""What the rules of `compare` find in a run, less what a baseline shows to be noise."""

from collections import Counter

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules import PAIR_RULES, RUN_RULES
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.findings.ruleset import Hits, rank, unexplained

type Differences = dict[Turn | None, Hits]  # by the pair's turn before; None for the run as a whole

_SLACK = 1.5  # two runs are a small sample of the noise


def differences(comparison: Comparison) -> Differences:
    found: Differences = {None: unexplained(RUN_RULES.evaluate(comparison))}
    for pair in comparison.pairs:
        if hits := PAIR_RULES.evaluate(pair, comparison):
            found[pair.before] = hits
    return found


def beyond_noise(found: Differences, noise: Differences) -> Differences:
    """What the app sends must vary at the same turn to be noise. A model may vary anywhere, as often as it did."""
    everywhere = [entry for hits in noise.values() for entry in hits]
    largest = {(rule.name, hit.cause): hit for rule, hit in sorted(everywhere, key=lambda entry: entry[1].size)}
    usual = Counter((rule.name, hit.cause) for rule, hit in everywhere)
    now = Counter((rule.name, hit.cause) for hits in found.values() for rule, hit in hits)

    def is_noise(turn: Turn | None, rule: Rule, hit: Hit) -> bool:
        key = (rule.name, hit.cause)
        if key not in usual:
            return False
        if (turn is None or rule.party != "app") and now[key] <= usual[key]:
            return _within(rule, hit, largest[key])
        here = noise.get(turn, ()) if turn else ()
        return any((other.name, seen.cause) == key and _within(rule, hit, seen) for other, seen in here)

    return {turn: [entry for entry in hits if not is_noise(turn, *entry)] for turn, hits in found.items()}


def _within(rule: Rule, hit: Hit, seen: Hit) -> bool:
    return rank(rule, hit) >= rank(rule, seen) and hit.size <= _SLACK * seen.size
