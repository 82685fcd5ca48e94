"""Whether models from other packages export with a free batch, and compile whole, after `fix`.

Needs `pip install transformers torchvision timm`. The weights are random, so nothing is downloaded.
Names on the command line pick models, and print their whole reports.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import finish, hold

import jitviz

TOKENS = "torch.randint(1, 100, ({}, 8))"
PICTURE = "torch.rand({}, 3, 64, 64)"
SMALL = "num_hidden_layers=1, num_attention_heads=2, hidden_size=32, intermediate_size=64"


def transformer(name, kind, given, settings=SMALL):
    return (
        "import transformers",
        f"transformers.{kind}(transformers.{name}Config({settings}))",
        given,
    )


MODELS = {
    "bert": transformer("Bert", "BertModel", TOKENS),
    "gpt2": transformer("GPT2", "GPT2LMHeadModel", TOKENS, "n_layer=1, n_head=2, n_embd=32"),
    "llama": transformer("Llama", "LlamaForCausalLM", TOKENS),
    "qwen2": transformer("Qwen2", "Qwen2ForCausalLM", TOKENS, f"{SMALL}, num_key_value_heads=2"),
    "t5": transformer("T5", "T5EncoderModel", TOKENS, "num_layers=1, d_model=32, d_ff=64"),
    "vit": transformer("ViT", "ViTModel", PICTURE, f"{SMALL}, image_size=64"),
    "convnext": ("import timm", 'timm.create_model("convnext_atto")', PICTURE),
    "mobilevit": ("import timm", 'timm.create_model("mobilevit_xxs")', PICTURE),
    "poolformer": ("import timm", 'timm.create_model("poolformer_s12")', PICTURE),
    "resnet": ("import torchvision", "torchvision.models.resnet18()", PICTURE),
    "lraspp": (
        "import torchvision",
        "torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)",
        PICTURE,
    ),
    "ssdlite": (
        "import torchvision",
        "torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)",
        PICTURE,
    ),
}
BUILDS = {
    "export": 'shapes = ({0: torch.export.Dim("batch")},)\n'
    "program = torch.export.export(model, (x,), dynamic_shapes=shapes)\n"
    "built = program.module()",
    "compile": 'built = torch.compile(model, fullgraph=True, backend="eager")',
}
SCRIPT = """import torch
{}

model = {}.eval()
x = {}
{}
with torch.no_grad():
    built(x)
    built({})
"""


def runs(path):
    return subprocess.run([sys.executable, path], capture_output=True).returncode == 0


def outcome_of(name, way):
    imports, model, given = MODELS[name]
    text = SCRIPT.format(imports, model, given.format(2), BUILDS[way], given.format(3))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("model.py").write_text(text)
        if runs("model.py"):
            return "works as it is"
        found = jitviz.fix("model.py", "fixed.py")
        if sys.argv[1:]:
            print(found)
        return "works after fix" if found.status == "fixed" and runs("fixed.py") else found.status


for way in BUILDS:
    working = 0
    for name in sys.argv[1:] or MODELS:
        outcome = outcome_of(name, way)
        working += outcome.startswith("works")
        print(f"{way} {name}: {outcome}", flush=True)
    hold(f"{way}: {working} work", working >= 10)
finish()
