"""What worked on each host of a capture, as evidence on the calls that did not."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.protocols.routes import address


class WorkingRoute(NamedTuple):
    base: str  # the path before the endpoint
    protocol: Protocol | None


@dataclass
class HostRecord:
    """The successful calls to one origin."""

    routes: dict[WorkingRoute, Call] = field(default_factory=dict)  # each with its first call
    models: set[str] = field(default_factory=set)
    reports_truncation: set[Protocol] = field(default_factory=set)  # the protocols on which it has done so


_ENDPOINTS = "|".join([*(adapter.endpoint_pattern for adapter in adapters()), "/conversations"])
_ENDPOINT = re.compile(rf"(?:{_ENDPOINTS})(?:/.*)?$|/[^/]*$")


def base_path(call: Call) -> str:
    """Return the path before the endpoint, such as "/v1"."""
    return _ENDPOINT.sub("", address(call.url).path, count=1)


def host_record(subject: Subject) -> HostRecord:
    return subject.traffic.whole(_host_records).get(address(subject.call.url).origin) or HostRecord()


def _host_records(traffic: Traffic) -> dict[str, HostRecord]:
    records: dict[str, HostRecord] = defaultdict(HostRecord)
    for call in traffic.calls:
        if call.generates and call.answered and call.protocol:
            record = records[address(call.url).origin]
            record.routes.setdefault(WorkingRoute(base_path(call), call.protocol), call)
            record.models.add(call.model or "")
            if call.response.finish == "length":
                record.reports_truncation.add(call.protocol)
    return records
