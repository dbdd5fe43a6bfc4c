"""Where a call comes from: the running test, and the line of the app's own code."""

from __future__ import annotations

import os
import sys

from _tapdiff_hooks import after_import, attempt, before_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import FrameType
    from typing import Any

__tracebackhide__ = True

_TEST_VARIABLE = "TAPDIFF_TEST"  # carries the test into the processes that it starts
_PACKAGE_FOLDERS = {"site-packages", "dist-packages", "__pypackages__"}
_LIBRARY_PREFIXES = tuple(os.path.dirname(file) + os.sep for file in (os.__file__, __file__))
_WORKING_FOLDER = os.environ.get("TAPDIFF_WORKING_FOLDER", os.curdir)
_FIRST_FOLDER = attempt(os.getcwd) or ""  # Python 3.8 names its main script by a relative path

_test = os.environ.get(_TEST_VARIABLE)  # kept here too, since tests often clear the environment
_app_paths: dict[str, str | None] = {}  # by a frame's file name; None for a library
_started_at: MutableMapping[object, str | None] | None = None


def current_test() -> str | None:
    return _test


def call_site() -> str | None:
    """Return the innermost line of the app on the stack, or else the line that started this task or thread."""
    coroutine = _running_coroutine()
    outermost_of_task = getattr(coroutine, "cr_frame", None)
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file not in _app_paths:
            _app_paths[file] = _app_path(file)
        if _app_paths[file]:
            return f"{_app_paths[file]}:{frame.f_lineno}"
        # Beyond a task's own frames lies only the line that started the event loop.
        if frame is outermost_of_task:
            return _start_sites().get(coroutine)
        frame = frame.f_back
    return _start_sites().get(_running_thread())


def _app_path(file: str) -> str | None:
    """Return a file's path from the working folder, or None if it is not the app's own."""
    if file.startswith("<") or not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep)):
        return None
    path = os.path.join(_FIRST_FOLDER, file)
    is_launcher = not file.endswith(".py") and os.path.basename(os.path.dirname(path)) == "bin"
    relative = os.path.relpath(os.path.realpath(path), _WORKING_FOLDER)
    if is_launcher and (relative.startswith(os.pardir) or os.path.dirname(path) == os.path.dirname(sys.executable)):
        return None
    # Cython's frames name sources that are not installed.
    return relative if os.path.isfile(path) and not path.startswith(_LIBRARY_PREFIXES) else None


def _running_coroutine() -> object:
    asyncio = sys.modules.get("asyncio")
    task = asyncio and asyncio._get_running_loop() and asyncio.current_task()
    return task.get_coro() if task else None


def _running_thread() -> object:
    import threading

    return threading.current_thread()


def _start_sites() -> MutableMapping[object, str | None]:
    """Return the line that started each thread, and each task's coroutine."""
    global _started_at
    if _started_at is None:
        from weakref import WeakKeyDictionary

        _started_at = WeakKeyDictionary()
    return _started_at


def _note_start(work: object, *_: object, **__: object) -> None:
    """Keep the first line: a coroutine for another thread's loop becomes a task only in that thread."""
    if work not in _start_sites():
        _start_sites()[work] = call_site()


def _with_call_site(job: Callable[..., Any]) -> Callable[..., Any]:
    """Return a job for a pool, whose threads were started by the lines of earlier jobs."""
    site = call_site()

    def run(*args: Any, **kwargs: Any) -> Any:
        attempt(lambda: _start_sites().update({_running_thread(): site}))
        return job(*args, **kwargs)

    return run


def _follow_tasks(loop_class: Any) -> None:
    create_task = loop_class.create_task

    def create_task_noting_start(self: Any, coro: Any, **options: Any) -> Any:
        attempt(_note_start, coro)
        return create_task(self, coro, **options)

    loop_class.create_task = create_task_noting_start


def _follow_eager_tasks(tasks: Any) -> None:
    """LangGraph calls this factory itself. It is made anew and not wrapped, because anyio knows it by its code."""

    def task_noting_start(coro: Any, **options: Any) -> Any:
        attempt(_note_start, coro)
        return tasks.Task(coro, **options)

    tasks.eager_task_factory = tasks.create_eager_task_factory(task_noting_start)  # from Python 3.12


def _submit(pool: Any, job: Any, /, *args: Any, **_: Any) -> tuple[Any, ...] | None:
    pickles_jobs = any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(pool).__mro__)
    return None if pickles_jobs else (pool, _with_call_site(job), *args)


def _run_sync(job: Any, /, *args: Any, **_: Any) -> tuple[Any, ...]:
    return (_with_call_site(job), *args)


def _set_test(label: str | None) -> None:
    global _test
    _test = label
    if label:
        os.environ[_TEST_VARIABLE] = label
    else:
        os.environ.pop(_TEST_VARIABLE, None)


def _label_calls_during(owner: Any, name: str, label: Callable[[Any], str | None]) -> None:
    """While `owner.name` runs, set the test to the label of its first argument, if that has one."""
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def labelled(*args: Any, **kwargs: Any) -> Any:
        outer = _test
        attempt(lambda: _set_test(label(args[0]) or outer))
        try:
            return original(*args, **kwargs)
        finally:
            attempt(_set_test, outer)

    setattr(owner, name, labelled)


def _follow_fixtures(module: Any) -> None:
    """Give a fixture that tests share a label of its own: which test needs it first depends on their order."""

    def label(fixture: Any) -> str | None:
        return None if fixture.scope == "function" else f"fixture {fixture.argname}"

    for name in ("execute", "finish"):
        _label_calls_during(module.FixtureDef, name, label)


def _follow_unittest(module: Any) -> None:
    """Label the tests that unittest's own runner starts. Under pytest they already have a node id."""
    _label_calls_during(module.TestCase, "run", lambda case: _test or case.id())


def install() -> None:
    after_import("unittest.case", _follow_unittest)
    after_import("_pytest.runner", lambda module: _label_calls_during(module, "call_and_report", lambda t: t.nodeid))
    after_import("_pytest.fixtures", _follow_fixtures)
    after_import("threading", lambda module: before_call(module.Thread, "start", _note_start))
    after_import("concurrent.futures.thread", lambda module: before_call(module.ThreadPoolExecutor, "submit", _submit))
    after_import("anyio.to_thread", lambda module: before_call(module, "run_sync", _run_sync))
    after_import("asyncio.tasks", lambda module: before_call(module, "run_coroutine_threadsafe", _note_start))
    after_import("asyncio.tasks", _follow_eager_tasks)
    after_import("asyncio.base_events", lambda module: _follow_tasks(module.BaseEventLoop))
    after_import("uvloop", lambda module: _follow_tasks(module.Loop))
