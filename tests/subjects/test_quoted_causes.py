"""What is claimed of a quoted error or log, in the forms in which people paste it."""

import pytest

import jitviz

RECOMPILE = [
    "Recompiling function torch_dynamo_resume_in_step_at_7 in /srv/net.py:7",
    "    triggered by the following guard failure(s):",
    "    - 0/0: L['self'].depth == 2",
]
PLACE = "torch/_dynamo/guards.py:27] [0/1] [__recompiles] "


def first_finding(script, text):
    return jitviz.diagnose(script(f"It goes wrong.\n\n{text}\n", "a.txt")).findings[0]


def raised(error, *frames):
    lines = (f'  File "{file}", line 4, in run\n    {code}\n' for file, code in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}{error}\n"


@pytest.mark.parametrize(
    "prefix",
    [
        f".../{PLACE}",
        f"[10:00:01.118]: V0101 10:00:00.000000 7 {PLACE}",
        f"\x1b[36m(Worker pid=12)\x1b[0m [rank3]:V0101 10:00:00.000000 7 {PLACE}",
    ],
)
def test_a_log_is_read_behind_any_prefix(script, prefix):
    found = first_finding(script, "\n".join(prefix + line for line in RECOMPILE))
    assert found.message.startswith("step is recompiled once in the log, because `self.depth`")
    assert found.location == "net.py:7" and "or several layers differ" in found.message


EXPORT = ("e.py", "program = torch.export.export(net, (x,))")
ONNX = ("e.py", "torch.onnx.export(net, (x,), opset_version=11)")
IN_ONNX = ("/env/site-packages/torch/onnx/utils.py", "return utils.export(model)")
IN_EXPORT = ("/env/site-packages/torch/export/_trace.py", "raise e")
ON_DATA = "GuardOnDataDependentSymNode: Could not guard on data-dependent expression "
CHAINED = "\nThe above exception was the direct cause of the following exception:\n\n"
WRAPPER = "torch.onnx._internal.exporter._errors."
NO_TRIU = "RuntimeError: Exporting the operator 'aten::triu' to ONNX opset version 11 is not "
NO_TRIU += "supported. Support for this operator was added in version 14"
NO_NAME = "AttributeError: module 'onnxscript.apis' has no attribute 'opset'"
CASES = {
    "a log with no guard": (RECOMPILE[0], "net.py:7", "do not say why"),
    "a log with no lines": (
        "('Recompiling function f in /a.py', "
        "\"triggered by the following guard failure: L['k'] == 3\")",
        None,
        "`k` changed. That number",
    ),
    "explain": (
        "  Break Reason 1:\n    Reason: generic_jump TensorVariable()\n    User Stack:\n"
        "      <FrameSummary file /srv/net.py, line 9 in f>",
        "net.py:9",
        "A Python branch",
    ),
    "a later opset": (
        raised(NO_TRIU, ONNX, IN_ONNX),
        "e.py:4",
        "+ torch.onnx.export(net, (x,), opset_version=14)",
    ),
    "an operator in a chain": (
        raised(f"{WRAPPER}DispatchError: No ONNX function found for <OpOverload(op='aten.fft_r'")
        + CHAINED
        + raised(f"{WRAPPER}ConversionError: Failed to convert", ONNX),
        "e.py:4",
        "no translation for `fft.r`",
    ),
    "a branch in a chain": (
        raised(f"{ON_DATA}Eq(u0, 1)", IN_EXPORT, ("net.py", "if x.any():"))
        + CHAINED
        + raised(f"{WRAPPER}TorchExportError: Failed to export the model", ONNX),
        "net.py:4",
        "A Python branch",
    ),
    "a number beside a branch": (
        raised(f"{ON_DATA}u0 (unhinted: u0)", EXPORT, ("net.py", "n = int(x) if wide else 1")),
        "net.py:4",
        "This line needs a number",
    ),
    "no line of the model": (raised(f"{ON_DATA}u0 > 0", EXPORT), "e.py:4", "not show the line"),
    "the older exporter": (raised("ValueError: odd", ONNX, IN_ONNX), "e.py:4", "quotes ValueError"),
    "two packages": (raised(NO_NAME, ONNX, IN_ONNX), "e.py:4", "release of onnxscript"),
    "the user's own slip": (raised(NO_NAME, ("e.py", "apis.opset")), "e.py:4", "shows no more"),
    "a private class": (raised("torch._C._LinAlgError: singular", ONNX), "e.py:4", "singular"),
    "a shape": (
        raised("RuntimeError: a and b must have same reduction dim", EXPORT),
        "e.py:4",
        "does not have the shape",
    ),
    "the driver": (
        "BackendCompilerFailed: backend='inductor' raised:\n"
        "RuntimeError: Triton Error [CUDA]: device kernel image is invalid\n"
        "Set TORCHDYNAMO_VERBOSE",
        None,
        "points to the machine",
    ),
    "a method": (
        "RuntimeError:\n'Tensor (inferred)' object has no attribute or method 'gain'.:\n"
        '  File "net.py", line 9\n    def forward(self, x):\n        return self.gain\n'
        "               ~~~~~~~~~ <--- HERE",
        "net.py:9",
        "`self` is taken for a Tensor",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_finding_claims_what_the_text_shows(script, name):
    text, location, says = CASES[name]
    found = first_finding(script, text)
    assert says in f"{found.message} {found.remedy} {found.untried_edit}"
    assert found.location == location


def test_arguments_are_not_dropped_from_a_function_whose_body_is_not_quoted(script):
    found = first_finding(
        script,
        "NotSupportedError: Compiled functions can't take variable number of arguments:\n"
        '  File "net.py", line 9\n    def forward(self, x, **more):\n'
        "                           ~~~~~ <--- HERE\n        y = x + 1",
    )
    assert "takes **more" in found.message and not found.untried_edit


def test_a_guard_on_data_is_a_branch_only_on_a_line_that_tests(script):
    error = "torch._dynamo.exc.UserError: Could not guard on data-dependent expression Eq(u0, 0)"
    said = first_finding(script, raised(error, ("n.py", "y = x.narrow(0, 0, n)"))).message
    assert "depends on a tensor's values" in said and "branch" not in said


def test_an_error_of_another_package_is_not_blamed_on_torch(script):
    frames = ("n.py", "model(x)"), ("/env/site-packages/spyglass/hook.py", "f = scope[name]")
    found = first_finding(script, raised("torch._dynamo.exc.InternalTorchDynamoError: f", *frames))
    assert "spyglass" in found.message and "bug of torch's" not in found.remedy


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("OSError: Can't get source for <function f>.", "Python has none for this code"),
        ("RuntimeError: Attempted to use List without a contained type.", "a bare `List`"),
    ],
)
def test_what_torchscript_cannot_read_is_explained(script, error, cause):
    assert cause in first_finding(script, raised(error, ("n.py", "torch.jit.script(net)"))).message
