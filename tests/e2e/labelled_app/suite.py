"""The tests of an app that calls a model in many ways. Each request states the test and the line that it should get.

It runs on Python 3.8 and later, and skips the clients that are not installed.
"""

import asyncio
import importlib
import json
import os
import ssl
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from unittest import mock

import anyio.to_thread
import pytest
import requests

URL = os.environ["OPENAI_BASE_URL"] + "/responses"
HTTPX = [name for name in ("httpx", "httpx2") if find_spec(name)]
httpx = importlib.import_module(HTTPX[0])


def body(test, site=None):
    return {"model": "m", "input": json.dumps([test, site or f"suite.py:{sys._getframe(1).f_lineno}"])}


if "PYTEST_XDIST_WORKER" in os.environ:
    requests.post(URL, json=body(None))


@pytest.fixture
def name(request):
    return request.node.nodeid


@pytest.fixture(scope="session")
def shared():
    requests.post(URL, json=body("fixture shared"))
    yield
    requests.post(URL, json=body("fixture shared"))


@pytest.fixture
def own(name, shared):
    requests.post(URL, json=body(name))
    yield
    requests.post(URL, json=body(name))


def test_fixtures(own, name):
    requests.post(URL, json=body(name))


@pytest.mark.parametrize("package", HTTPX)
@pytest.mark.parametrize("http2", [False, True])
def test_httpx(name, package, http2):
    module = importlib.import_module(package)
    with module.Client(http2=http2) as client:
        assert "x-tapdiff-test" not in client.post(URL, json=body(name)).request.headers

    async def run():
        async with module.AsyncClient(http2=http2) as client:
            await client.post(URL, json=body(name))

    asyncio.run(run())


def test_urllib(name):
    urllib.request.urlopen(URL, json.dumps(body(name)).encode()).read()


def test_aiohttp(name):
    aiohttp = pytest.importorskip("aiohttp")

    async def run():
        async with aiohttp.ClientSession(trust_env=True) as session:
            await (await session.post(URL, json=body(name))).read()

    asyncio.run(run())


def test_websockets(name, monkeypatch):
    pytest.importorskip("websockets", minversion="15")  # the first to use a proxy
    from websockets.asyncio.client import connect as connect_async
    from websockets.sync.client import connect

    def fails_once_a_thread_reads(sock, *args):
        """As the real one does now and then, while that thread is at a TLS session ticket."""
        if threading.active_count() > threads:
            raise ValueError("handshake not done yet")
        return getpeercert(sock, *args)

    url, threads, getpeercert = URL.replace("http", "ws", 1), threading.active_count(), ssl.SSLSocket.getpeercert
    monkeypatch.setattr(ssl.SSLSocket, "getpeercert", fails_once_a_thread_reads)
    with connect(url) as socket, mock.patch.dict(message := body(name), type="response.create"):
        socket.send(json.dumps(message))
        socket.recv()

    async def run():
        socket, message = await connect_async(url), body(name)
        await socket.send(json.dumps(dict(message, type="response.create")))
        await socket.recv()
        await socket.close()

    asyncio.run(run())


@pytest.mark.parametrize("runner", ["asyncio", "uvloop"])
def test_tasks(name, runner):
    async def run():
        async with httpx.AsyncClient() as client:
            task = asyncio.create_task(client.post(URL, json=body(name)))
            await asyncio.gather(task, client.post(URL, json=body(name)), client.post(URL, json=body(name)))
            await asyncio.wait_for(client.post(URL, json=body(name)), 100)
        await anyio.to_thread.run_sync(requests.post, URL, None, body(name))
        await anyio.to_thread.run_sync(requests.post, URL, None, body(name))
        await asyncio.get_running_loop().run_in_executor(None, requests.post, URL, None, body(name))

    pytest.importorskip(runner).run(run())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12")
def test_eager_tasks(name):
    async def run():
        loop = asyncio.get_running_loop()
        async with httpx.AsyncClient() as client:
            await asyncio.eager_task_factory(loop, client.post(URL, json=body(name)))
            loop.set_task_factory(asyncio.eager_task_factory)
            async with anyio.create_task_group() as group:
                group.start_soon(partial(client.post, URL, json=body(name)))

    asyncio.run(run())


def test_an_async_generator_of_a_library_on_a_new_connection(name):
    async def run():
        async for response in httpx.AsyncClient().stream("POST", URL, json=body(name)).gen:
            await response.aread()

    asyncio.run(run())


def test_threads(name):
    (thread := threading.Thread(target=requests.post, args=(URL, None, body(name)))).start()
    thread.join()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(requests.post, URL, json=body(name))
        list(pool.map(requests.post, [URL], [None], [body(name)]))


def test_a_loop_in_another_thread(name):
    loop, client = asyncio.new_event_loop(), httpx.AsyncClient()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(client.post(URL, json=body(name)), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def test_a_cleared_environment(name):
    kept = {key: value for key, value in os.environ.items() if "TEST" not in key}
    with mock.patch.dict(os.environ, kept, clear=True):
        requests.post(URL, json=body(name))


def test_another_process_in_another_folder(name, tmp_path):
    code = "import requests, json, sys; requests.post(sys.argv[1], json=json.loads(sys.argv[2]))"
    script = os.path.abspath("child.py")  # noqa: PTH100
    with open(script, "w") as file:  # noqa: PTH123
        file.write(code)
    subprocess.run([sys.executable, script, URL, json.dumps(body(name, "child.py:1"))], cwd=tmp_path, check=True)


def test_own_headers():
    requests.post(URL, json=body("mine"), headers={"X-Tapdiff-Test": "mine"})
    httpx.post(URL, json=body("mine", "a.go:1"), headers={"X-Tapdiff-Test": "mine", "X-Tapdiff-Call-Site": "a.go:1"})


@pytest.mark.parametrize("text", ["50%41 off\r\nx: y"])
def test_größe(name, text):
    requests.post(URL, json=body(name))
