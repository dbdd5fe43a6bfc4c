"""Reports are rendered by cmark-gfm, which is GitHub's own parser, with raw HTML let through."""

import re
from collections import Counter
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.analysis.findings.result import Cell, Table
from tests.support.results import PROMPT, finding, render, result_of

MARKUP = [
    *("[a](https://example.test)", "![a](https://example.test/a.png)", "<img src=x>", "</details>", "<!--", "[^1]"),
    *("https://example.test", "www.example.test", "a@example.test", "@someone", "#12", "org/repo#3", "GH-4", "&#64;a"),
    *("deadbeef", "1234567", ":tada:", "$a$", "**b**", "_i_", "~~s~~", "`@a`", "- [x] a", "1. a", "2)", "# a", "> a"),
    *(
        "---",
        "===",
        "=",
        "```",
        "``",
        "`",
        "|",
        "\\|",
        "\\",
        "\n\n",
        "\r",
        "\t",
        "    ",
        " ",
        "(",
        ")",
        '"',
        "!",
        ":",
        "a",
    ),
]
# What GitHub turns into a link, a mention, an emoji or mathematics after it has parsed the Markdown.
LIVE = re.compile(r"[@#$]|GH-\d|:\w+:|\b[0-9a-f]{7,}\b")


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.prose, self._in_code = Counter(), "", "", False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self._in_code = tag == "code"
        self.tags[tag] += tag != "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self._in_code else data


def page_with(text):
    table = Table("t", text, (text, "b"), [(Cell(text), Cell("last"))], note=text, brief=text)
    findings = [finding(severity=kind, message=text, hint=text, path=text, value=text) for kind in ("error", "note")]
    return Page(render("markdown", result_of(*findings, scope=text, tables=[table], not_checked=[text]), content=True))


def assert_inert(text):
    page = page_with(text)
    assert +page.tags == +page_with("plain").tags
    assert not LIVE.search(page.prose)
    assert page.text.count("last") == 1


@pytest.mark.parametrize("text", [text for text in MARKUP if text.strip(" ")])
def test_markup_stays_text(text):
    assert_inert(text)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(MARKUP), min_size=2, max_size=6).map("".join).filter(lambda text: text.strip(" ")))
def test_mixed_markup_stays_text(text):
    assert_inert(text)


def test_a_message_keeps_its_words():
    message = 'The tool "get_order" (杭州) isn\'t sent: see a|b, 12.5% of 1,200.'
    assert page_with(message).text.count(message) >= 10


def test_the_verdict_comes_first_and_notes_are_folded():
    text = render("markdown", result_of(finding("minor", "note"), finding(), finding("old", status="existing")))
    assert text.splitlines()[0] == "## ❌ tapdiff compare: FAIL: 1 error, 1 note, 1 already there"
    assert text.index("`lost-field`") < text.index("<summary>2 more findings") < text.index("`minor`")
    assert "| Input tokens | 20 | 50 | +150% |" in text
    assert text.splitlines()[2] == "Fix the finding below."
    assert "| Cost |" not in text
    assert "| Cost | unknown | unknown |  |" in render("markdown", result_of(details=True))


def test_a_note_that_fails_the_run_is_not_folded():
    assert "<details>" not in render("markdown", result_of(finding(severity="note"), fail_on="note"))


def test_prompts_are_left_out_unless_asked_for():
    assert PROMPT not in render("markdown", result_of(finding()))
    assert PROMPT in render("markdown", result_of(finding()), content=True)


def test_a_huge_result_fits_a_comment_and_says_what_it_left_out():
    long = "杭`@ " * 5_000
    findings = [finding(f"rule-{n}", "warning" if n else "error", message=long, hint=long) for n in range(300)]
    table = Table("t", "Fields", ("a", "b"), [(Cell(long), Cell(long))] * 500)
    text = render("markdown", result_of(*findings[::-1], scope=long, tables=[table] * 3), content=True)
    assert len(text.encode()) <= 60_000
    assert "`rule-0`" in text
    assert "Input tokens" in text
    assert f"**{300 - text.count('`rule-')} findings and 3 sections did not fit" in text
