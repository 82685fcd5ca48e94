"""`profile` and `diagnose` on two real models, and what a profile costs as a model grows.

It needs `pip install transformers timm`, and downloads the two models.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import timm
import torch
import transformers
from measuring import finish, hold, report, side_by_side
from torch import nn

import jitviz

RESNET = """
import timm, torch
net = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
inputs = (torch.randn(1, 3, 224, 224),)
"""
MINILM = """
import torch, transformers
name = "sentence-transformers/all-MiniLM-L6-v2"
class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(name)
    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
net = Encoder().eval()
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
tokens = tokenizer("Why is it slow? " * 20, return_tensors="pt")
inputs = tokens["input_ids"], tokens["attention_mask"]
"""
CALLS = """
model = torch.jit.trace(net, inputs)
with torch.no_grad():
    for _ in range(12):
        model(*inputs)
"""


def torchs_top_three(source):
    """By the time in each operator that the graph calls, with those that it calls in turn."""
    names = {}
    exec(source + CALLS, names)
    with torch.no_grad(), torch.profiler.profile() as profiler:
        for _ in range(20):
            names["model"](*names["inputs"])
    seconds = Counter()
    for event in profiler.events():
        parent = event.cpu_parent
        if event.name.startswith("aten::") and not (parent and parent.name.startswith("aten::")):
            seconds[event.name] += event.cpu_time_total
    return [name for name, _ in seconds.most_common(3)]


def seconds_to_profile(layers):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = torch.jit.script(nn.TransformerEncoder(layer, layers).eval())
    started = time.perf_counter()
    # Without the optimizer, whose own stall grows faster than the model.
    settings = jitviz.Settings(optimize=False)
    assert jitviz.profile(model, torch.randn(1, 4, 32), settings=settings).hotspots
    return time.perf_counter() - started


print(
    f"torch {torch.__version__}, timm {timm.__version__}, transformers {transformers.__version__}"
)
with tempfile.TemporaryDirectory() as folder:
    for name, source in (("ResNet-18", RESNET), ("all-MiniLM-L6-v2", MINILM)):
        path = Path(folder, "model.py")
        path.write_text(source + CALLS)
        diagnosis, profile = jitviz.diagnose(path), jitviz.profile(path)
        if "--show" in sys.argv:
            print(diagnosis, profile, sep="\n")
        is_healthy = all(each.severity == "note" for each in diagnosis.findings)
        hold(f"{name} has no fault", is_healthy and "incomplete" not in repr(diagnosis))
        shares = Counter()
        for each in profile.hotspots:
            shares[each.operator] += each.share
        ours, theirs = [name for name, _ in shares.most_common(3)], torchs_top_three(source)
        hold(f"{name}: {ours} against torch.profiler's {theirs}", set(ours) == set(theirs))
large, small = side_by_side(
    lambda: seconds_to_profile(120), lambda: seconds_to_profile(12), rounds=3
)
report("profile, 120 layers", large, "12 layers", small, goal=10)
finish()
