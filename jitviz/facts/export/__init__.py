"""torch.export: its programs and `.pt2` files, and what ONNX and AOTInductor make of them."""

from __future__ import annotations

from jitviz.facts.frontend import Frontend, ModelFile

_CODE = "jitviz.frontends.export"
_RULES = (
    "export_error",
    "no_onnx_operator",
    "misnamed_input",
    "refused_input",
    "wrong_when_exported",
    "exported_in_training",
    "fixed_sizes",
)
# An open file, since torch warns of a name that does not end in .pt2.
_PROGRAM = '(program := torch.export.load(open({path!r}, "rb")))'


FRONTEND = Frontend(
    name="export",
    adapter="export.adapter",
    namespace="torch.export.",
    used_by=r"torch\.(export|onnx)|from torch import .*\b(export|onnx)\b|aoti_",
    preloads=("torch._dynamo", "torch.export._trace"),
    rules=tuple(f"{_CODE}.rules.{name}" for name in _RULES),
    reports_compilations=True,
    inputs="flattened",
    dialect=f"{_CODE}.dialect:FxDialect",
    stages={
        "export": "as exported",
        "load": "as loaded",
        "run_decompositions": "decomposed",
        "onnx": "as translated to ONNX",
    },
    model_files=(
        ModelFile(
            r"data/aotinductor/.*",
            'torch._inductor.aoti_load_package(open({path!r}, "rb"))',
            reader=f"{_CODE}.archive:read_program",
            device_code='model.get_metadata()["AOTI_DEVICE_KEY"]',
        ),
        ModelFile(
            r"archive_format|serialized_exported_program\.json",
            f"{_PROGRAM}.module()",
            reader=f"{_CODE}.archive:read_program",
            signature_reader=f"{_CODE}.archive:read_signature",
            example_code="program.example_inputs",
        ),
    ),
)
