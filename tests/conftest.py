import contextlib
import os
import signal
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

from jitviz.cli.main import main
from jitviz.environments import cache
from tests.support import index as index_support
from tests.support import lab as lab_support
from tests.support import torches
from tests.support.forking import SharedForkServers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    database=None,
)
settings.load_profile("seeded")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A shell's `&` has Ctrl-C ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


EXTENDED_FIXTURES = {"browser", "python_with", "index"}


def pytest_collection_modifyitems(items):
    """A test that needs a browser, another torch release or a package index is an extended one."""
    for item in items:
        release = item.callspec.params.get("release") if hasattr(item, "callspec") else None
        needs = EXTENDED_FIXTURES.intersection(item.fixturenames)
        if needs - ({"python_with"} if release == "installed" else set()):
            item.add_marker(pytest.mark.extended)


@pytest.fixture(scope="session")
def fork_servers():
    with contextlib.closing(SharedForkServers()) as servers:
        yield servers


@pytest.fixture(autouse=True, scope="module")
def forked_workers(request):
    """A module or a test that is about the processes themselves is marked `new_processes`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not request.node.get_closest_marker("new_processes"):
            request.getfixturevalue("fork_servers").stand_in(monkeypatch)
        yield


@pytest.fixture(autouse=True)
def new_processes(request, monkeypatch, fork_servers):
    if request.node.get_closest_marker("new_processes"):
        fork_servers.stand_down(monkeypatch)
    else:
        fork_servers.begin_test()


def unavailable(reason):
    """On a laptop a missing tool is a skip. In CI it would hide a test, so it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def script(tmp_path):
    def write(source, name="script.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Runs cells in an IPython shell, which takes the place of `__main__`, and gives its names."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("linecache.cache", {})
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run_cells(*sources):
        for source in sources:
            shell.run_cell(textwrap.dedent(source).lstrip("\n"), store_history=True).raise_error()
        return shell.user_ns

    yield run_cells
    InteractiveShell.clear_instance()


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["jitviz", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def python_with():
    def find(release):
        if release == "installed":
            return sys.executable
        if cache.is_missing(torches.PINS[release]):
            unavailable(f"torch {release} is not installed: run `make torches`")
        return cache.python_for(torches.PINS[release])

    return find


@pytest.fixture(scope="module")
def browser():
    if lab_support.find_chromium() is None:
        unavailable("Chromium is not on PATH, nor named by JITVIZ_CHROMIUM")
    with lab_support.offline_browser() as started:
        yield started


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    with lab_support.jupyterlab(tmp_path_factory.mktemp("lab"), browser) as started:
        yield started


@pytest.fixture
def notebook_of(lab):
    opened = []

    def create(*sources):
        opened.append(lab.new_notebook(*(textwrap.dedent(each).strip() for each in sources)))
        return opened[-1]

    yield create
    for notebook in opened:
        notebook.close()
    assert [error for notebook in opened for error in notebook.script_errors] == []


@pytest.fixture
def index(tmp_path, monkeypatch):
    """With an empty cache beside it."""
    with index_support.serving() as started:
        monkeypatch.setenv("JITVIZ_CACHE", str(tmp_path / "the cache"))
        monkeypatch.setenv("UV_DEFAULT_INDEX", started.address)
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield started
