"""Captured text is always text."""

import pytest
from playwright.sync_api import expect

from tapdiff.analysis.report.html import render_html
from tests.support.pages import compared, text_everywhere

MARKUP = "</script></title></svg>\"'><img src=x class=planted onerror=alert(1)><b class=planted>{{7*7}}\u202e\x1b"

# Draws every tab of every turn with all its folds open. Gives what was planted, and all the text.
TOUR = """() => {
  const seen = { planted: 0, text: document.body.innerText, links: [], tabs: 0 };
  const look = () => {
    seen.planted += document.querySelectorAll(".planted, img, iframe, [onerror]").length;
    seen.links.push(...[...document.querySelectorAll("a")].map((link) => link.getAttribute("href")));
    seen.text += document.querySelector(".chosen")?.textContent;
  };
  look();
  for (const href of [...document.querySelectorAll(".entry")].map((entry) => entry.hash)) {
    history.replaceState(null, "", href);
    dispatchEvent(new Event("hashchange"));
    for (const tab of [...document.querySelectorAll(".chosen .tabs button")].map((button) => button.dataset.tab)) {
      document.querySelector(`.chosen button[data-tab=${tab}]`).click();
      for (let fold; (fold = document.querySelector(".chosen details:not([open])")); ) {
        fold.open = true;
        fold.dispatchEvent(new Event("toggle"));
      }
      seen.tabs++;
      look();
    }
  }
  return seen;
}"""


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    sides = (text_everywhere(f"{MARKUP} {word}", MARKUP) for word in ("one", "two"))
    return compared(tmp_path_factory.mktemp("markup"), *sides)


@pytest.mark.parametrize("content", [True, False])
def test_markup_stays_text_even_without_the_policy(visit, marked_up, content):
    page = visit(render_html(marked_up, content=content), "#view=calls", bypass_csp=True)
    seen = page.evaluate(TOUR)
    assert seen["tabs"] >= 36
    assert seen["planted"] == 0
    assert ("<img src=x class=planted" in seen["text"]) == content  # a shared page shows no name of that shape
    assert not {"\u202e", "\x1b"} & set(seen["text"])
    assert all(link.startswith("#") for link in seen["links"])


def test_the_policy_would_stop_markup_that_got_in(browser, report, tmp_path):
    planted = "<script>document.title = 'ran'</script><img src='pixel.png'>"
    file = tmp_path / "report.html"
    file.write_text(report.replace("<h1>", planted + "<h1>"), encoding="utf-8")
    with browser.new_page() as page:
        refusals = []
        page.on("console", lambda message: refusals.append(message.text))
        page.goto(file.as_uri())
        expect(page.locator("html")).to_have_class("has-script")
        assert page.title().startswith("FAIL")
        assert [sum(kind in text for text in refusals) > 0 for kind in ("script-src", "img-src")] == [True, True]
