"""Does what is sent reach the model?"""

from tapdiff.probe.capabilities.base import capability, recall
from tapdiff.probe.prompts import QUESTION, image_of, pdf_of
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResult, ProbeSession

# A chat template's own system prompt gives way to ours, so only counts that are all but equal prove a loss.
_SYSTEM_PROMPT_SLACK = 2


@capability(
    "instructions",
    chat="the system message",
    requests=2,
    fix="Have the server pass the system prompt on. Until then, send it as the first message of the input.",
    covers=("setting-not-applied:instructions", "input-not-counted:text"),
)
def instructions(session: ProbeSession) -> ProbeResult:
    word = session.word("instructions")
    return recall(
        session, word, lambda: session.ask(user(QUESTION), instructions=word.briefing), slack=_SYSTEM_PROMPT_SLACK
    )


@capability(
    "a developer message",
    requests=2,
    needs=(instructions,),
    optional=True,
    fix="Have the server treat the role developer as system. Until then, send the role system.",
    covers=("input-not-counted:text",),
)
def developer_role(session: ProbeSession) -> ProbeResult:
    word = session.word("developer")
    message = {"role": "developer", "content": word.briefing}
    return recall(session, word, lambda: session.ask(message, user(QUESTION)), slack=_SYSTEM_PROMPT_SLACK)


@capability(
    "an input_image part",
    chat="an image_url part",
    requests=2,
    optional=True,
    fix="Send images only where this probe works. A server that cannot pass one on should refuse it with a 400.",
    covers=("input-not-counted:image",),
)
def image(session: ProbeSession) -> ProbeResult:
    word = session.word("image")
    return recall(session, word, lambda: session.ask(session.builder.with_image(QUESTION, image_of(word))))


@capability(
    "a PDF in an input_file part",
    chat="a PDF in a file part",
    requests=2,
    optional=True,
    fix="Send the file's text instead. A server that cannot pass a file on should refuse it with a 400.",
    covers=("input-not-counted:file",),
)
def pdf(session: ProbeSession) -> ProbeResult:
    word = session.word("pdf")
    return recall(session, word, lambda: session.ask(session.builder.with_pdf(QUESTION, pdf_of(word))))
