"""Addons that forward a request as it would go without the recorder, or send it to the server of `serve`."""

import re
from collections.abc import Container

from mitmproxy import http
from mitmproxy.proxy.mode_specs import ReverseMode

from tapdiff.tap.exchange import LABEL_HEADERS
from tapdiff.tap.protocols.routes import route
from tapdiff.tap.recorder.in_flight import is_upgrade, url_of
from tapdiff.tap.recorder.listener import Listener
from tapdiff.tap.recorder.model_apis import ModelApis, is_other_endpoint
from tapdiff.tap.recorder.proxy_auth import OWN_ADDRESS

# A model call to a wrong path is known by its body. curl sends JSON as a form, and fetch() as text, by default.
_MAY_HOLD_JSON = re.compile(r"$|text/plain|application/(?:json|x-www-form-urlencoded)\b", re.IGNORECASE)


class Transparency:
    """It goes after the recorder, which must see why a call failed."""

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if is_forward(flow):
            flow.request.headers.pop("proxy-connection", None)

    def error(self, flow: http.HTTPFlow) -> None:
        """Close the connection where mitmproxy would answer 502: an app that waits for a port expects no answer."""
        assert flow.error
        if is_forward(flow) and flow.response is None and flow.killable and OWN_ADDRESS not in flow.error.msg:
            flow.kill()  # type: ignore[no-untyped-call]


class LabelRemoval:
    """Keeps the label headers from every server but those in `kept_for`. It goes after the recorder and `Rerouting`."""

    def __init__(self, kept_for: Container[tuple[str, int]] = ()) -> None:
        self._kept_for = kept_for

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.request.stream:  # its headers are sent before the `request` hook
            self.request(flow)

    def request(self, flow: http.HTTPFlow) -> None:
        if (flow.request.host, flow.request.port) not in self._kept_for:
            for name in LABEL_HEADERS:
                flow.request.headers.pop(name, None)


class Rerouting:
    """Sends the requests for a model API to a listener of this process. It goes before the upstream proxy's addon."""

    def __init__(self, apis: ModelApis, target: Listener) -> None:
        self._apis = apis
        self._target = target
        self._urls: dict[str, str] = {}

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not is_forward(flow) or flow.response:
            return
        url = url_of(flow.request)
        if may_go_to_model_api(self._apis, flow.request, url):
            self._urls[flow.id] = url
        else:
            flow.request.stream = True

    def request(self, flow: http.HTTPFlow) -> None:
        request, url = flow.request, self._urls.pop(flow.id, None)
        if url and (goes_to_model_api(self._apis, request, url) or opens_model_socket(request, url)):
            flow.server_conn.via = None
            request.headers.pop("proxy-authorization", None)
            if not request.is_http2:
                request.authority = ""
            request.scheme, request.host, request.port = "http", self._target.host, self._target.port

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if is_forward(flow):
            flow.response.stream = True

    def error(self, flow: http.HTTPFlow) -> None:
        self._urls.pop(flow.id, None)


def is_forward(flow: http.HTTPFlow) -> bool:
    return not isinstance(flow.client_conn.proxy_mode, ReverseMode)


def may_go_to_model_api(apis: ModelApis, request: http.Request, url: str) -> bool:
    """Return whether a request's head leaves it open that it goes to a model API, so that its body is needed."""
    if not apis.may_read(request.host, request.port):
        return False
    if route(request.method, url).operation != "other" or opens_model_socket(request, url):
        return True
    if apis.is_below_base_url(url) or is_other_endpoint(request.method, url):
        return True
    return request.method == "POST" and bool(_MAY_HOLD_JSON.match(request.headers.get("content-type", "")))


def goes_to_model_api(apis: ModelApis, request: http.Request, url: str) -> bool:
    body = None if "content-encoding" in request.headers else request.raw_content or b""
    return apis.owns(request.method, url, body)


def opens_model_socket(request: http.Request, url: str) -> bool:
    return is_upgrade(request) and route("POST", url).operation == "create"
