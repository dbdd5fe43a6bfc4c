"""The files of OpenAI's Batch API. Requests and responses come in separate files, and `custom_id` joins them."""

from collections.abc import Iterable

from msgspec.structs import asdict

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import TEST_HEADER, Exchange
from tapdiff.tap.importers.entry import Unreadable, as_text, body_bytes, http_method, missing_bodies, status_code
from tapdiff.tap.importers.json_lines import label_headers
from tapdiff.tap.protocols import wire


class BatchLine(Exchange, kw_only=True):
    """Half an exchange. It is never written to the log."""

    custom_id: str
    is_request: bool


def is_record(value: object) -> bool:
    fields = wire.mapping(value)
    return "custom_id" in fields and ({"url", "body"} <= fields.keys() or bool({"response", "error"} & fields.keys()))


def read_record(value: object, id: str) -> list[Exchange]:
    if not is_record(value):
        raise Unreadable("not a line of a batch's input or output")
    fields = wire.mapping(value)
    custom_id, response = as_text(fields["custom_id"]), wire.mapping(fields.get("response"))
    error = {"error": fields["error"]} if fields.get("error") else None
    request_id = response.get("request_id")
    line = BatchLine(
        custom_id=custom_id,
        is_request="body" in fields,
        id=id,
        order=0,
        method=http_method(fields.get("method") or "POST"),
        url=as_text(fields.get("url")),
        request_headers=label_headers({TEST_HEADER: custom_id}),
        request_body=body_bytes(fields.get("body")),
        status=status_code(response.get("status_code")),
        response_headers=[("x-request-id", as_text(request_id))] if request_id else [],
        response_body=body_bytes(response.get("body") or error),
    )
    return [line]


def join_halves(lines: Iterable[BatchLine]) -> list[Exchange]:
    """Return an exchange for each `custom_id`, in the requests' order. A half that is missing is a gap."""
    requests: dict[str, BatchLine] = {}
    responses: dict[str, BatchLine] = {}
    for line in lines:
        earlier = (requests if line.is_request else responses).setdefault(line.custom_id, line)
        if earlier is not line:
            raise TapdiffError(
                f"{earlier.source} and {line.source} use a custom_id twice, so requests cannot be matched with their "
                "responses: import each batch by itself, and join the captures with `tapdiff merge`"
            )
    return [_exchange(line, responses.get(custom_id)) for custom_id, line in (responses | requests).items()]


def _exchange(line: BatchLine, response: BatchLine | None) -> Exchange:
    exchange = Exchange(**{name: value for name, value in asdict(line).items() if name in Exchange.__struct_fields__})
    if response:
        exchange.status, exchange.response_headers = response.status, response.response_headers
        exchange.response_body = response.response_body
    exchange.gaps = missing_bodies(exchange)
    return exchange
