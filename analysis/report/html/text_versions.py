"""Each account that a call gave of its texts, and where one parts from the first."""

from tapdiff.analysis.findings.formatting import first_difference
from tapdiff.analysis.report.html.interning import Texts
from tapdiff.analysis.report.html.view import Account, Passage
from tapdiff.tap.model import Call, TextSource

type _Told = dict[str, tuple[int | None, str] | None]  # by source: the event, and the text

_SOURCES: dict[TextSource, str] = {
    "deltas": "deltas",
    "done": ".done event",
    "part": "part .done",
    "item": "item .done",
    "final": "final items",
}
_ALWAYS_LISTED = ("deltas", "done", "final")
_FIELD = "output_text"


def passages(call: Call, texts: Texts) -> list[Passage]:
    answer = call.response
    on_responses = answer.shape == "responses"
    found: list[tuple[str, str, _Told]] = []
    for passage in call.stream.texts if call.stream else ():
        given = {account.source: (account.position, text) for account, text in passage.each_version()}
        listed = [s for s in _SOURCES if s in given or (on_responses and s in _ALWAYS_LISTED)]
        found.append((passage.channel, passage.path, {_SOURCES[s]: given.get(s) for s in listed}))
    field = None if answer.output_text_field is None else (None, answer.output_text_field)
    spoken = [told for channel, _, told in found if channel == "text"]
    if on_responses and len(spoken) == 1:
        spoken[0][_FIELD] = field
    elif on_responses and (
        field or (call.stream and answer.output_text and not spoken)
    ):  # the field is all the texts joined
        found.append(("text", "output", {_SOURCES["final"]: (None, answer.output_text), _FIELD: field}))
    return [Passage(channel, path, _accounts(told, texts)) for channel, path, told in found]


def _accounts(told: _Told, texts: Texts) -> list[Account]:
    _, first = next(filter(None, told.values()), (None, ""))
    accounts = []
    for source, given in told.items():
        event, text = given or (None, None)
        if text is None:
            accounts.append(Account(source))
        else:
            parts_at = None if text == first else first_difference(first, text)
            accounts.append(Account(source, len(text), event, texts.whole(text), parts_at))
    return accounts
