"""Takes the captured text out of the page's data, for a shared report.

`PageTexts` has already replaced each prompt and answer with its length. Of the other strings, a `Message` is shared
like any other, and a plain `str` is taken for a `Name`, so it stays only if it has an identifier's shape.
"""

from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.report.html.view import CellView, FindingView, HitView, PageView, SideView
from tapdiff.analysis.report.sharing import shared, shared_test

_OF_THE_RESULT = (SideView, FindingView, HitView, CellView)  # which was shared before they were made
_NOT_FROM_TRAFFIC = ("matched_by", "call_site", "call_sites")  # every shared report shows these


def shared_page(page: PageView) -> PageView:
    @cache
    def plain(text: str, field: str) -> str:
        if field in ("test", "tests"):
            return shared_test(text)
        return shared(WirePath(text) if field == "path" else Name(text))

    def copy(value: Any, field: str) -> Any:
        if isinstance(value, _OF_THE_RESULT) or field in _NOT_FROM_TRAFFIC:
            return value
        if isinstance(value, str):
            return shared(value) if isinstance(value, Message | Name) else plain(value, field)
        if isinstance(value, Struct):
            members = {name: getattr(value, name) for name in value.__struct_fields__}
            return replace(value, **{name: copy(member, name) for name, member in members.items() if member})
        if isinstance(value, dict):
            return {key: copy(member, field) for key, member in value.items()}
        return [copy(member, field) for member in value] if isinstance(value, list | tuple) else value

    return copy(page, "")  # type: ignore[no-any-return]
