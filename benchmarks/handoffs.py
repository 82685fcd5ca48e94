"""Models that go on to another runtime: false alarms, two real migrations, and the C++ clock.

python benchmarks/handoffs.py [clock | real | libtorch | onnx | older-onnx | aoti] ...
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime
import torch
import transformers
from measuring import finish, hold
from torch import nn

import jitviz
from jitviz.common.units import duration
from jitviz.worker.libtorch.compiling import command

HEALTHY = """
import onnxruntime, torch
from torch import nn
import torch.nn.functional as F

class Mlp(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(16, 32), nn.GELU(), nn.Dropout(), nn.Linear(32, 4),
                         nn.Softmax(-1))

class Cnn(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2),
                         nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))

class Unet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 8, 4, 2, 1), nn.ConvTranspose2d(8, 3, 4, 2, 1)
        self.norm, self.out = nn.GroupNorm(2, 8), nn.Conv2d(6, 1, 1)
    def forward(self, x):
        return self.out(torch.cat([x, self.up(F.silu(self.norm(self.down(x))))], 1)).sigmoid()

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)
    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unsqueeze(1).chunk(3, -1)
        return x + F.scaled_dot_product_attention(q, k, v, is_causal=True).squeeze(1)

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 16), nn.Linear(16, 3)
    def forward(self, ids, mask):
        pooled = (self.words(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return {"logits": self.head(pooled), "embedding": F.normalize(pooled, dim=-1)}

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(16, 8)
    def forward(self, x, h):
        return self.cell(x, h)

class Audio(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv1d(2, 8, 5, dilation=2), nn.PReLU(), nn.InstanceNorm1d(8),
                         nn.Conv1d(8, 8, 3, groups=8), nn.GLU(1))

class Resolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 12, 3, padding=1, padding_mode="reflect")
    def forward(self, x):
        detail = F.pixel_shuffle(self.conv(x), 2)
        return detail + F.interpolate(x, scale_factor=2.0, mode="bilinear")

class Boxes(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 5)
    def forward(self, x):
        y = self.head(x)
        scores, best = y[..., 4].topk(3, 1)
        return scores, y[..., :4].gather(1, best[..., None].expand(-1, -1, 4)).clamp(max=4).exp()

class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.experts = nn.Linear(16, 4), nn.Parameter(torch.randn(4, 16, 16))
    def forward(self, x):
        return torch.einsum("be,eij,bj->bi", [self.gate(x).softmax(-1), self.experts, x])

torch.manual_seed(0)
R = torch.randn
MODELS = {
    Mlp: (R(4, 16),), Cnn: (R(2, 3, 16, 16),), Unet: (R(2, 3, 16, 16),), Attention: (R(2, 6, 16),),
    Text: (torch.randint(50, (2, 7)), torch.ones(2, 7)), Recurrent: (R(2, 16), R(2, 8)),
    Audio: (R(2, 2, 64),), Resolution: (R(2, 3, 8, 8),), Boxes: (R(2, 9, 16),), Gated: (R(3, 16),),
}
for kind, inputs in MODELS.items():
    net, names = kind().eval(), [f"x{at}" for at in range(len(inputs))]
    free = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
"""
IN_ONNX = """
    torch.onnx.export(net, inputs, "net.onnx", input_names=names, verbose=False, {})
    session = onnxruntime.InferenceSession("net.onnx")
    for _ in range(3):
        session.run(None, dict(zip(names, (x.numpy() for x in inputs))))
"""
RUNTIMES = {
    "libtorch": """
    model = torch.jit.script(net)
    with torch.no_grad():
        [model(*inputs) for _ in range(6)]
""",
    "onnx": IN_ONNX.format("dynamic_shapes=free"),
    "older-onnx": IN_ONNX.format('dynamo=False, dynamic_axes=dict.fromkeys(names, {0: "batch"})'),
    "aoti": """
    program = torch.export.export(net, inputs, dynamic_shapes=free)
    model = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
    [model(*inputs) for _ in range(3)]
""",
}
BARE_LOOP = """
#include <ATen/Parallel.h>
#include <torch/script.h>
#include <chrono>
#include <iostream>
int main(int, char** argv) {
  at::set_num_threads(1);
  torch::NoGradGuard no_grad;
  auto model = torch::jit::load(argv[1]);
  auto x = torch::ones({1, atoi(argv[2]), atoi(argv[3])});
  for (int call = 0; call < atoi(argv[4]); call++) {
    auto started = std::chrono::steady_clock::now();
    auto y = model.forward({x});
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
    std::cout << took.count() << " ";
  }
}
"""
CALLS, ROUNDS = 200, 5


def false_alarms(runtime, folder):
    (folder / "healthy.py").write_text(HEALTHY + RUNTIMES[runtime])
    settings = jitviz.Settings(runtime="libtorch") if runtime == "libtorch" else None
    found = jitviz.diagnose(folder / "healthy.py", settings=settings, timeout=900)
    alarms = [finding.message for finding in found.findings if finding.severity != "note"]
    models = len({call.callable for call in found.runs[0].calls})
    hold(f"{runtime}: {models} models, {found.status}, {alarms}", found.status == "healthy")


def clock(folder):
    (folder / "bare.cpp").write_text(BARE_LOOP)
    subprocess.run(command("c++", str(folder / "bare.cpp"), str(folder / "bare")), check=True)
    settings = jitviz.Settings(runtime="libtorch", grad="no_grad", threads=1)

    def encoder(width, layers):
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        return nn.TransformerEncoder(layer, layers)

    for name, model, length, width in (
        ("one linear layer", nn.Linear(32, 32), 4, 32),
        ("12 layers of width 32", encoder(32, 12), 4, 32),
        ("4 layers of width 256", encoder(256, 4), 64, 256),
    ):
        torch.jit.script(model.eval()).save(path := folder / "model.pt")
        ours, bare = [], []
        for _ in range(ROUNDS):
            x = torch.ones(1, length, width)
            calls = jitviz.replay(path, x, settings=settings, repeat=CALLS).runs[0].calls
            ours.append(statistics.median(call.seconds for call in calls))
            words = map(str, (folder / "bare", path, length, width, CALLS))
            printed = subprocess.run([*words], capture_output=True, check=True).stdout
            bare.append(statistics.median(map(float, printed.split())))
        mine, theirs = statistics.median(ours), statistics.median(bare)
        is_near = abs(mine - theirs) <= max(0.05 * theirs, 10e-6)
        hold(f"{name}: {duration(mine)}, against {duration(theirs)} in a bare loop", is_near)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def real(folder):
    import timm

    def tokens(batch, length):
        lengths = torch.randint(1, length + 1, (batch, 1))
        return torch.randint(1000, 20000, (batch, length)), (torch.arange(length) < lengths).long()

    resnet = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    pictures = [
        (torch.randn(b, 3, h, w),) for b, h, w in ((1, 224, 224), (3, 160, 288), (8, 97, 65))
    ]
    for name, net, (example, *others) in (
        ("ResNet-18", resnet.eval(), pictures),
        ("all-MiniLM-L6-v2", Encoder().eval(), [tokens(2, 24), tokens(1, 7), tokens(5, 300)]),
    ):
        torch.jit.trace(net, example).save(folder / "old.pt")
        print(done := jitviz.migrate(folder / "old.pt", folder / "new.onnx", example))
        session, gaps = onnxruntime.InferenceSession(done.output), []
        for inputs in others:
            feed = {i.name: x.numpy() for i, x in zip(session.get_inputs(), inputs, strict=True)}
            gaps.append(abs(session.run(None, feed)[0] - net(*inputs).detach().numpy()).max())
        hold(f"{name} at other sizes is within {max(gaps):.1e} of eager", max(gaps) < 1e-3)


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)  # the scripts export their models there
    for part in sys.argv[1:] or ["clock", "real", *RUNTIMES]:
        if part in RUNTIMES:
            false_alarms(part, Path(scratch))
        else:
            {"clock": clock, "real": real}[part](Path(scratch))
finish()
