"""Does what is sent reach the model?"""

from tapdiff.probe.attachments import image_of, pdf_of
from tapdiff.probe.capability import capability
from tapdiff.probe.controls import recall
from tapdiff.probe.dialects import user
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.session import Session
from tapdiff.probe.verdict import Verdict


@capability(
    chat="the system message",
    responses="instructions",
    requests=2,
    fix="Have the server pass the system prompt on. Until then, send it as the first message of the input.",
    covers=("setting-not-applied:instructions", "input-not-counted:text"),
)
def instructions(session: Session) -> Verdict:
    word = session.word("instructions")
    # A template's own system prompt gives way to ours, so only counts that are all but equal prove a loss.
    return recall(session, word, lambda: session.ask(user(QUESTION), instructions=word.briefing), slack=2)


@capability(
    chat="a developer message",
    responses="a developer message",
    requests=2,
    needs=(instructions,),
    optional=True,
    fix="Have the server read the role developer as system. Until then, send the role system.",
    covers=("input-not-counted:text",),
)
def developer_role(session: Session) -> Verdict:
    word = session.word("developer")
    return recall(
        session, word, lambda: session.ask({"role": "developer", "content": word.briefing}, user(QUESTION)), slack=2
    )


@capability(
    chat="an image_url part",
    responses="an input_image part",
    requests=2,
    optional=True,
    fix="Send images only where this probe works. A server that cannot pass one on should refuse it with a 400.",
    covers=("input-not-counted:image",),
)
def image(session: Session) -> Verdict:
    word = session.word("image")
    return recall(session, word, lambda: session.ask(session.dialect.with_image(QUESTION, image_of(word))))


@capability(
    chat="a PDF in a file part",
    responses="a PDF in an input_file part",
    requests=2,
    optional=True,
    fix="Send the file's text instead. A server that cannot pass a file on should refuse it with a 400.",
    covers=("input-not-counted:file",),
)
def pdf(session: Session) -> Verdict:
    word = session.word("pdf")
    return recall(session, word, lambda: session.ask(session.dialect.with_pdf(QUESTION, pdf_of(word))))
