"""What this machine has by luck is taken away here."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jitviz
from jitviz import JitvizError
from jitviz.environments import cache, installation
from jitviz.environments.pins import pin_for
from jitviz.runner import process
from jitviz.runner.free_memory import free_bytes


def header(*dependencies, more=""):
    return f"# /// script\n# dependencies = {json.dumps(dependencies)}\n{more}# ///\n"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JITVIZ_CACHE", str(tmp_path / "cache"))


@pytest.mark.extended
@pytest.mark.parametrize("has_conda", [True, False])
def test_python_3_7_comes_from_conda_forge_when_pyenv_is_hidden(
    own_cache, tmp_path, monkeypatch, has_conda
):
    which = shutil.which
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "absent"))
    monkeypatch.setattr(shutil, "which", lambda n: which(n) if has_conda and "mamba" in n else None)
    pin = pin_for("1.0.1", None)
    monkeypatch.setattr(type(pin), "packages", ("six",))  # the Python is what is tested
    work = installation.Installation(pin)
    assert work.wait(300) and work.error is None
    code = "import six, sys; print(sys.version_info[:2], sys.base_prefix)"
    said = subprocess.check_output([cache.python_for(pin), "-c", code], text=True)
    assert said == f"(3, 7) {cache.Environment.of(pin).interpreter}\n"


@pytest.mark.parametrize(
    ("glibc", "own", "expected"),
    [
        ("2.36", "", None),
        ("2.41", "", "glibc.rtld.execstack=2"),
        ("2.42", "a=1", "a=1:glibc.rtld.execstack=2"),
    ],
)
def test_a_new_glibc_lets_an_old_torch_have_its_stack(monkeypatch, glibc, own, expected):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    monkeypatch.setenv("GLIBC_TUNABLES", own)
    assert process.environment_for("other/python")["GLIBC_TUNABLES"] == (expected or own)
    assert process.environment_for(sys.executable)["GLIBC_TUNABLES"] == own


def test_the_newest_releases_need_python_3_11():
    assert [pin_for(each, None).pythons[-1] for each in ("2.14.1", "2.15.0")] == ["3.10", "3.11"]


def test_a_build_is_honoured_and_has_its_own_environment(monkeypatch):
    asked, pinned = pin_for("1.12.0+cu116", None), pin_for(None, header("torch==1.12.0+cu116"))
    plain = pin_for("1.12.0", None).name
    assert asked == pinned and str(asked) == "torch 1.12.0+cu116" and asked.name != plain
    monkeypatch.setenv("UV_TORCH_BACKEND", "cu116")
    assert pin_for("1.12.0", None).name == asked.name


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (header("torch @ file:///wheels/torch.whl"), "takes torch from file:///wheels"),
        (header("torch", more='# [[tool.uv.index]]\n# name = "own"\n'), r"\[tool.uv\] index"),
    ],
)
def test_a_source_that_is_not_followed_is_refused(source, said):
    with pytest.raises(JitvizError, match=said):
        pin_for(None, source)


def test_a_range_uses_the_newest_cached_release_that_fits(own_cache):
    for release in ("1.11.0", "1.12.0", "2.0.1"):
        environment = cache.Environment.of(pin_for(release, None))
        environment.python.parent.mkdir(parents=True)
        for path in (environment.python, environment.log, environment.marker):
            path.write_text(f"torch {release}; Python 3.10")
    assert str(cache.reusing(pin_for(None, header("torch>=1.9,<2")))) == "torch 1.12.0"
    for unmet in (
        header("torch<1.9"),
        header("torch<2", "scipy"),
        header("torch<2", more='# requires-python = "<3.9"\n'),
    ):
        assert cache.reusing(pin_for(None, unmet)).torch is None


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current")),
        ("4:memory:/docker/a", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
)
def test_the_memory_cap_follows_the_containers_limit(tmp_path, membership, folder, names):
    files = {
        "proc/self/cgroup": membership,
        "sys/fs/cgroup/pod/job/memory.max": "max",
        f"sys/fs/cgroup/{folder}/{names[0]}": str(64 * 2**20),
        f"sys/fs/cgroup/{folder}/{names[1]}": str(40 * 2**20),
        f"sys/fs/cgroup/{folder}/memory.stat": f"inactive_file {2**23}\nactive_file 0\n",
    }
    for name, text in files.items():
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_bytes(tmp_path) == 32 * 2**20


def test_an_operator_in_place_that_hangs_an_old_release_is_written_out(python_with, script):
    python_with("1.0.1")
    text = (Path(jitviz.__file__).with_name("gallery") / "loop_requires_grad.py").read_text()
    in_place = "dtype=torch.long)\n            token *= length - 4"
    source = script(text.replace("dtype=words.dtype, device=words.device)", in_place))
    found = jitviz.diagnose(source, torch_version="1.0.1", timeout=4)
    assert found.runs[0].outcome != "finished" and "token = token * (length - 4)" in found.patch


@pytest.mark.parametrize(("argv", "edit"), [([], "dtype=torch.int64"), (["--small"], "x.detach()")])
def test_a_hang_on_an_old_release_ends_in_a_patch_and_a_newer_release(
    python_with, tmp_path, argv, edit
):
    python_with("1.0.1")
    found = jitviz.diagnose(
        "gallery:loop-requires-grad", argv=argv, torch_version="1.0.1", timeout=4
    )
    patched, newer = (each for each in found.remedies if each.verdict == "cure")
    assert edit in patched.patch == found.patch and found.runs[patched.run].release == "1.0.1"
    assert found.runs[newer.run].environment["torch"].startswith(newer.release)
    assert jitviz.load_investigation(found.save(tmp_path / "a.jitviz")).remedies[1].release


def test_all_of_the_worker_is_python_3_7(python_with):
    files = Path(jitviz.__file__).with_name("worker").rglob("*.py")
    code = "import sys\nfor name in sys.argv[1:]: compile(open(name, 'rb').read(), name, 'exec')"
    assert subprocess.run([python_with("1.0.1"), "-c", code, *files]).returncode == 0
