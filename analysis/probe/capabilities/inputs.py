"""Does what is sent reach the model?"""

from analysis.probe.attachments import image_of, pdf_of
from analysis.probe.capability import capability
from analysis.probe.controls import recall
from analysis.probe.dialects import user
from analysis.probe.lane import Lane
from analysis.probe.script import QUESTION
from analysis.probe.verdict import Verdict


@capability(
    chat="the system message",
    responses="instructions",
    requests=2,
    fix="Have the server pass the system prompt on. Until then, send it as the first message of the input.",
    covers=("setting-not-applied:instructions", "input-not-counted:text"),
)
def instructions(lane: Lane) -> Verdict:
    word = lane.word("instructions")
    # A template's own system prompt gives way to ours, so only counts that are all but equal prove a loss.
    return recall(lane, word, lambda: lane.ask(user(QUESTION), instructions=word.briefing), slack=2)


@capability(
    chat="a developer message",
    responses="a developer message",
    requests=2,
    needs=(instructions,),
    optional=True,
    fix="Have the server read the role developer as system. Until then, send the role system.",
    covers=("input-not-counted:text",),
)
def developer_role(lane: Lane) -> Verdict:
    word = lane.word("developer")
    return recall(
        lane, word, lambda: lane.ask({"role": "developer", "content": word.briefing}, user(QUESTION)), slack=2
    )


@capability(
    chat="an image_url part",
    responses="an input_image part",
    requests=2,
    optional=True,
    fix="Send images only where this probe works. A server that cannot pass one on should refuse it with a 400.",
    covers=("input-not-counted:image",),
)
def image(lane: Lane) -> Verdict:
    word = lane.word("image")
    return recall(lane, word, lambda: lane.ask(lane.dialect.with_image(QUESTION, image_of(word))))


@capability(
    chat="a PDF in a file part",
    responses="a PDF in an input_file part",
    requests=2,
    optional=True,
    fix="Send the file's text instead. A server that cannot pass a file on should refuse it with a 400.",
    covers=("input-not-counted:file",),
)
def pdf(lane: Lane) -> Verdict:
    word = lane.word("pdf")
    return recall(lane, word, lambda: lane.ask(lane.dialect.with_pdf(QUESTION, pdf_of(word))))
