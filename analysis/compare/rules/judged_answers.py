"""The verdicts of the team's own judge, which `--judge` names."""

from collections.abc import Iterator

from tapdiff.analysis.compare.answers import answer_text, answering_turns, are_alike, question
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules.registry import RUN_RULES, of_answer
from tapdiff.analysis.findings.difference import Difference, value_lines
from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.findings.message import Message

_READ_BOTH = "Read both answers. If the new one is right, accept it."

_RULES = {
    "worse": Rule(
        "answer-judged-worse",
        "error",
        "model",
        title="Your judge finds the answer worse",
        explanation="The command given to --judge found the answer in AFTER worse than the one in BEFORE.",
        fix=_READ_BOTH,
    ),
    "different": Rule(
        "answer-judged-different",
        "warning",
        "model",
        title="Your judge finds the answer different",
        explanation="The command given to --judge found that the two answers differ in meaning, with neither better.",
        fix=_READ_BOTH,
    ),
    "better": Rule(
        "answer-judged-better",
        "note",
        "model",
        title="Your judge finds the answer better",
        explanation="The command given to --judge found the answer in AFTER better than the one in BEFORE.",
        fix="Nothing needs fixing.",
    ),
}
JUDGE_RULES = frozenset(rule.name for rule in _RULES.values())


@RUN_RULES.table(_RULES.values())
def judged_answers(comparison: Comparison) -> Iterator[tuple[str, Hit]]:
    if not (command := comparison.options.judge):
        return
    from tapdiff.analysis.compare.answers.judge import judgements

    mask = comparison.texts.mask
    answered = {pair: turns for pair in comparison.pairs if (turns := answering_turns(pair))}
    differing = {pair: turns for pair, turns in answered.items() if not are_alike(*turns, mask)}
    for (pair, turns), judged in zip(differing.items(), judgements(command, list(differing.values())), strict=True):
        if rule := _RULES.get(judged.verdict):
            was, now = (answer_text(turn.final) for turn in turns)
            difference = Difference(
                "answer", value_lines(mask(was), mask(now)), was, now, question=question(pair, mask)
            )
            message = Message("The judge's reason: {}", judged.reason or Message("none given."))
            yield rule.name, Hit(message, tuple(map(of_answer, turns)), differences=(difference,))
