"""What is exported holds no secret, no real input and no path of the sender's."""

import json
import zipfile

import pytest
import torch

import jitviz
from jitviz import JitvizError
from jitviz.record.format.secrets import Secrets

# Put together here, so that no scanner takes this file for a leak.
HUB_TOKEN, VARIABLE, PASSWORD, INHERITED = "hf_" + "aB3" * 11, "s3" * 9, "hunter", "k9" * 10
CELLS = [
    f"%env TOKEN={VARIABLE}\nimport os, sys, torch",
    "print(sys.argv[1:], os.environ['TOKEN'], os.environ['WANDB_API_KEY'])",
    "@torch.jit.script\ndef rescale(x, factor):\n    return x * factor",
    "rescale(torch.ones(1), 0.5)",
]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_export_has_a_secret_and_the_sent_patch_still_applies(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", INHERITED)
    cells = [{"cell_type": "code", "source": source} for source in CELLS]
    (tmp_path / "pasted.ipynb").write_text(json.dumps({"cells": cells}))
    argv = ["--hf-token", HUB_TOKEN, f"--db-password={PASSWORD}", "--max-tokens", "100"]
    found = jitviz.diagnose(tmp_path / "pasted.ipynb", argv=argv)
    for name in ("a.md", "a.py", "a.html", "a.ipynb", "a.jitviz", "a.zip"):
        with pytest.warns(UserWarning, match="looked like a secret"):
            path = found.export(tmp_path / name)
        content = path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        for secret in (HUB_TOKEN, VARIABLE, PASSWORD, INHERITED):
            assert secret.encode() not in content, name
    issue = (tmp_path / "a.md").read_text()
    assert "--max-tokens 100" in issue.replace("\\", "") and "looked like a secret" in issue
    with pytest.warns(UserWarning):
        jitviz.load_investigation(tmp_path / "a.jitviz").export(
            tmp_path / "cured.py", run=found.remedies[0].run
        )
    assert "factor: float" in (tmp_path / "cured.py").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['HF_TOKEN'] = '{}'",
        'os.environ.setdefault("AWS_SECRET_ACCESS_KEY", "{}")',
        'login(token="{}")',
        "headers = {{'Authorization': 'Bearer {}'}}",
        "url = 'postgres://me:{}@db/runs'",
        "config = {{'apiKey': '{}'}}",
    ],
)
def test_a_secret_in_code_is_masked(line):
    code = line.format("x7Rq" * 4)
    assert "x7Rq" not in Secrets([], [code], {}).in_code(code)


@pytest.mark.parametrize(
    "code",
    [
        "tokenizer.pad_token = '[PAD]'",
        "EOS_TOKEN = '</s>'; SOS_token = 'start'",
        "os.environ['TOKENIZERS_PARALLELISM'] = 'false'",
        "token = 'the'; names = ('token', 'position_2d')",
        "sort_key = 'length_2020'; key = 'layer1.0.weight'",
        "token = os.environ['HF_TOKEN']",
        "url = 'https://example.org:8080/a@b'",
    ],
)
def test_lookalikes_stay(code):
    arguments = ("--tokenizer", "bert-base-2", "--eos-token", "end_of_1", "--use-auth-token", "--x")
    secrets = Secrets(arguments, [code], {"PWD": "/work/run1", "TOKENIZERS_PARALLELISM": "1"})
    assert (secrets.in_output(code), secrets.in_arguments(arguments)) == (code, arguments)
    assert not secrets.has_masked


def test_a_migrated_program_has_neither_the_real_input_nor_a_path(script, tmp_path):
    path = script("""
        import torch

        class Scorer(torch.nn.Embedding):
            def forward(self, x, ids):
                return x.log() + torch.nn.functional.embedding(ids, self.weight)

        torch.jit.script(Scorer(99, 4))(torch.full((3, 4), 1234.5), torch.tensor([77, 78, 79]))
    """)
    output = jitviz.migrate(path, tmp_path / "model.pt2").output
    content = output.read_bytes()
    for private in (tmp_path, torch.__file__.partition("/torch/")[0]):
        assert str(private).encode() not in content
    assert b"script.py" in content
    program = torch.export.load(output)
    (x, ids), _ = program.example_inputs
    assert x.shape[1] == 4 and x.max() < 1 and ids.max() < 77
    assert program.module()(x, ids).isfinite().all()


@pytest.mark.parametrize("release", ["1.12.0", "2.9.1+cpu"])
def test_a_pt_input_is_refused_where_weights_only_is_unsafe(release, tmp_path, monkeypatch):
    torch.save(torch.ones(1), tmp_path / "outputs.pt")
    monkeypatch.setattr(torch, "__version__", release)
    monkeypatch.setattr(torch, "load", lambda *given, **more: pytest.fail("it was opened"))
    model = torch.jit.script(torch.nn.ReLU())
    with pytest.raises(JitvizError, match=r"before torch 2\.10.*\.npz"):
        jitviz.replay(model, torch.ones(1), against=tmp_path / "outputs.pt")
