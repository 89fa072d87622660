"""The pytest plugin. Every pytest run loads this module, so it imports the rest only where a test needs it."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from runopsy_replay.suites.recordings import Recordings
    from runopsy_replay.workers import Workers

MODES = ("once", "new_episodes", "all", "none")
_FLAG = "--runopsy-record"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("runopsy", "recorded agents")
    group.addoption(_FLAG, type=str.lower, choices=MODES, help="when agents run live (default: once; in CI, none)")
    group.addoption("--runopsy-isolation", choices=("sandbox", "guard"), help="default: sandbox, where it works")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "runopsy(record_mode='once'): record the test's agent, then replay it offline")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".repro":
        return None
    # A dataset's bundles are for `runopsy replay`: they need not be of bugs.
    if (file_path.parent / "dataset.json").exists() and not parent.session.isinitpath(file_path):
        return None
    from runopsy_replay.suites.repro_tests import ReproFile

    return ReproFile.from_parent(parent, path=file_path)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A test from `repro --emit-test` runs its bundle with the flags it needs, so the bundle is not run bare too."""
    if any(item.path.suffix.lower() == ".repro" for item in items):
        named = (getattr(getattr(item, "module", None), "RUNOPSY_BUNDLE", None) for item in items)
        covered = {bundle.resolve() for bundle in named if isinstance(bundle, Path)}
        items[:] = [item for item in items if item.path.resolve() not in covered]


def pytest_itemcollected(item: pytest.Item) -> None:
    names = getattr(item, "fixturenames", None)
    if names is not None and "runopsy" not in names and item.get_closest_marker("runopsy"):
        item.fixturenames = ["runopsy", *names]  # type: ignore[attr-defined]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    recordings: Any = getattr(item, "funcargs", {}).get("runopsy")
    if type(recordings).__module__ != "runopsy_replay.suites.recordings":
        return (yield)
    with recordings.watching_test():
        return (yield)


def _in_ci() -> bool:
    names = ("CI", "GITHUB_ACTIONS", "BUILD_NUMBER", "TF_BUILD", "CODEBUILD_BUILD_ID")
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in names)


def _record_mode(config: pytest.Config, marked: dict[str, object]) -> str:
    mode = str(config.getoption(_FLAG) or marked.get("record_mode", "once")).lower()
    if mode not in MODES or marked.keys() - {"record_mode"}:
        pytest.fail(f"The marker takes only record_mode, which is one of {', '.join(MODES)}.", pytrace=False)
    # Neither a marker nor `addopts` that someone committed is a decision to go live in CI.
    typed = any(str(word).partition("=")[0] == _FLAG for word in config.invocation_params.args)
    return "none" if _in_ci() and not typed else mode


@pytest.fixture(scope="session")
def _runopsy_workers() -> Iterator["Workers"]:
    from runopsy_replay.workers import open_workers

    with open_workers(1) as workers:
        yield workers


@pytest.fixture
def runopsy(request: pytest.FixtureRequest, _runopsy_workers: "Workers") -> Iterator["Recordings"]:
    """Records each call of an `@rr.agent` function in this test, and replays it offline from then on."""
    from runopsy_replay.suites.recordings import Recordings

    marker = request.node.get_closest_marker("runopsy")
    marked = {**dict(zip(("record_mode", "more"), marker.args, strict=False)), **marker.kwargs} if marker else {}
    mode, isolation = _record_mode(request.config, marked), request.config.getoption("--runopsy-isolation")
    name = request.node.nodeid.partition("::")[2]
    with Recordings(request.path, name, mode, isolation, _runopsy_workers, Path.cwd()).in_use() as recordings:
        yield recordings
