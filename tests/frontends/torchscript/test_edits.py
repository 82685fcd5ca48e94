import pytest
import torch

import jitviz
from tests.frontends.torchscript.error_cases import CASES
from tests.frontends.torchscript.plain_python import assert_same_calls, executed, with_diff

QUICK = ("a counted index", "an attribute that starts as None", "a dict output", "a state dict")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.extended) for n in CASES]
)
def test_an_error_gets_its_cause_its_line_and_its_cure(name, script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, says, edit = CASES[name]
    found = jitviz.diagnose(script(source))
    errors = [each for each in found.findings if each.severity == "error"]
    assert says in errors[0].message
    assert all(each.source_line.endswith("# !") for each in errors), str(found)
    cures = [each for each in found.remedies if each.verdict == "cure"]
    if edit is None:
        assert not cures and not found.patch
    else:
        assert edit in found.patch, str(found)
        assert cures and cures[0].outputs == "equal to eager", str(found)
        assert_patch_keeps_the_meaning(name, source, found.patch, tmp_path)


OTHER_RANDOM_NUMBERS = ("Python's random numbers", "NumPy's random numbers")
# The eager model, where that is not `net`.
EAGER = {"`__call__` for forward": lambda names: names["Clip"]()}
ONE_MODE = ("batch norm on one example", "a method that freeze dropped")


def assert_patch_keeps_the_meaning(name, source, diff, folder):
    """The original model in eager mode, against the patched and compiled one, on new inputs."""
    # The last line makes the calls. Without it, both models start from the same state.
    setup, _, calls = source.rstrip().rpartition("\n")
    patched_setup, _, patched_calls = with_diff(source, diff).rstrip().rpartition("\n")
    original = executed(setup, folder / "original.py", may_raise=True)
    patched = executed(patched_setup, folder / "patched.py")
    original["model"] = EAGER.get(name, lambda names: names["net"])(original)
    if name in OTHER_RANDOM_NUMBERS:
        ratios = {float(patched["model"](torch.ones(1))) for _ in range(50)}
        assert len(ratios) > 1 and all(1 <= ratio <= 2 for ratio in ratios)
        return
    is_fixed = name in ONE_MODE or isinstance(patched["model"], torch.jit.TracedModule)
    modes = [False] if is_fixed or not hasattr(patched["model"], "training") else [False, True]
    assert_same_calls(original, patched, calls, patched_calls, modes)
