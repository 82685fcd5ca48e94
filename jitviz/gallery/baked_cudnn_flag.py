# /// script
# dependencies = ["torch>=2.1,<2.16"]
# ///
"""A traced convolution ignores cudnn.benchmark, because tracing made the flag a constant.

After a report in which this layer took 120 ms a call on a GTX 1080 when traced with the flag off,
and 0.8 ms with it on. torch's profiler shows what the kernel gets on any machine. Whether that
costs time shows only on a GPU, which is used if there is one.

    jitviz diagnose gallery:baked-cudnn-flag
"""

import argparse
import time

import torch
from torch import nn

BENCHMARK_ARGUMENT = 9  # of aten::_convolution

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cured", action="store_true", help="set the flag before tracing")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
upsample = nn.ConvTranspose2d(8, 3, kernel_size=4, stride=2, padding=1).to(device).eval()
image = torch.randn(1, 8, 512, 512, device=device)

torch.backends.cudnn.benchmark = options.cured
model = torch.jit.trace(upsample, image, check_trace=False)
torch.backends.cudnn.benchmark = True  # too late

with torch.no_grad():
    for call in range(1, 7):
        started = time.perf_counter()
        model(image).sum().item()  # which waits for a GPU
        print(f"call {call} on {device}: {(time.perf_counter() - started) * 1000:.1f} ms")
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        model(image)

kernel = next(event for event in profile.events() if event.name == "aten::_convolution")
print(f"the kernel gets benchmark={kernel.concrete_inputs[BENCHMARK_ARGUMENT]}")
