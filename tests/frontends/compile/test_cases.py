"""Each fault gets its cause and its line, and its patch works in plain Python."""

import re
import subprocess
import sys

import pytest

import jitviz
from jitviz.record.finding import is_fault
from tests.frontends.compile import cases
from tests.frontends.export import cases as export_cases
from tests.support.compiling import patched_source

ALL = {**cases.CASES, **cases.INDUCTOR_CASES} | {
    f"export_{name}": case for name, case in export_cases.CASES.items()
}
QUICK = ("counter", "out_argument")
ON_2_16 = ("counter", "branch", "late_hook", "two_errors", "export_example_of_one")


def diagnosed(case, path, **keywords):
    found = jitviz.diagnose(path, **keywords)
    fault = next(filter(is_fault, found.findings))
    assert (fault.rule, fault.location) == (case.rule, f"script.py:{case.line}")
    assert case.says in fault.message
    assert "torch/_dynamo" not in fault.evidence
    assert fault.verified == bool(case.patch)
    assert case.patch in found.patch
    return found


def numbers_printed(path, source):
    path.write_text(source)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(each) for each in re.findall(r"-?\d+\.\d*(?:e-?\d+)?", done.stdout)]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.extended) for n in ALL]
)
def test_a_fault_gets_its_cause_its_line_and_a_patch(name, script):
    case = ALL[name]
    path = script(case.source)
    found = diagnosed(case, path)
    assert path.read_text() == case.source
    cure = next((each for each in found.remedies if each.verdict == "cure"), None)
    gives_up = case.patch in ('backend="eager"', "disable=True")
    assert not cure or ("last resort" in " ".join(cure.edit.costs)) == gives_up


@pytest.mark.extended
@pytest.mark.parametrize("name", ["counter", "inline_loop", "two_errors", "half_cast"])
def test_plain_python_prints_eagers_numbers_with_the_patch(name, script, tmp_path):
    case = ALL[name]
    patched = patched_source(jitviz.diagnose(script(case.source)), case.source)
    eager = case.source.replace(
        "torch.manual_seed(0)", 'torch.compiler.set_stance("force_eager")\ntorch.manual_seed(0)'
    )
    expected = numbers_printed(tmp_path / "eager.py", eager)
    assert expected
    assert numbers_printed(tmp_path / "patched.py", patched) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ON_2_16)
def test_the_same_on_torch_2_16(name, script, python_with):
    found = diagnosed(ALL[name], script(ALL[name].source), python=python_with("2.16.0"))
    assert not found.runs[0].gaps


@pytest.mark.extended
def test_a_patch_for_one_break_is_kept_though_another_stays(script):
    source = """
        import time
        import torch

        @torch.compile(backend="eager")
        def scale(x):
            x = x / x.max().item()
            time.sleep(0)
            return x + 1

        scale(torch.ones(3))
        """
    found = jitviz.diagnose(script(source))
    faults = {each.location: each.verified for each in filter(is_fault, found.findings)}
    assert faults == {"script.py:6": True, "script.py:7": False}
    assert "capture_scalar_outputs" in found.patch


@pytest.mark.extended
def test_no_patch_is_verified_that_loses_what_a_call_adds_to_an_object(script):
    source = ALL["export_memory_that_a_call_changes"].source.replace("sum(0), memory", "sum(0)")
    found = jitviz.fix(script(source))
    assert (found.status, found.patch) == ("faulty", "")
    assert "only a copy" in found.remedies[0].reason
