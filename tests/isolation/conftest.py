import pytest

from jitviz.runner.workspace import Workspace


@pytest.fixture(params=["overlay", "mirror"])
def mechanism(request, monkeypatch):
    """The mirror is also what a session goes on with when an overlay cannot hold a write."""
    start = Workspace.__init__

    def start_with(workspace):
        start(workspace)
        workspace._may_overlay = request.param == "overlay"

    monkeypatch.setattr(Workspace, "__init__", start_with)
    return request.param


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"
