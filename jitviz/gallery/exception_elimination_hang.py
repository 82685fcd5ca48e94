# /// script
# dependencies = ["torch>=1.12,<2.16"]
# ///
"""torch's EliminateExceptions pass never returns from a model that uses one Upsample twice.

After reports that Torch-TensorRT's compile hung there (see pytorch/TensorRT issue 1823). This needs
no TensorRT or GPU: it takes the same steps, and calls torch's own pass through ctypes, since the
pass has no Python binding. That works on Linux x86-64. Run alone, it has to be killed.

    jitviz replay gallery:exception-elimination-hang --timeout 10
"""

import argparse
import ctypes
import platform
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

SYMBOL = "_ZN5torch3jit19EliminateExceptionsERSt10shared_ptrINS0_5GraphEE"
# A pybind11 object has its C++ pointer after Python's header, then the shared_ptr that holds it.
POINTER_OFFSET, HOLDER_OFFSET = 16, 24

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cured", action="store_true", help="trace the model, which drops its checks")
options = parser.parse_args()


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.upsample = nn.Upsample(scale_factor=2, mode="bilinear")
        self.mask, self.depth = nn.Conv2d(4, 1, 1), nn.Conv2d(4, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        mask = self.mask(self.upsample(features))
        depth = self.depth(self.upsample(features))
        return mask.sigmoid() * depth


def eliminate_exceptions(graph: torch.Graph) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("The pass can be reached only on Linux x86-64.")
    pointer, held = (
        ctypes.c_void_p.from_address(id(graph) + offset).value
        for offset in (POINTER_OFFSET, HOLDER_OFFSET)
    )
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    if not pointer or pointer != held or not hasattr(library, SYMBOL):
        sys.exit("This build of torch does not let the pass be reached.")
    library[SYMBOL](ctypes.c_void_p(id(graph) + HOLDER_OFFSET))


torch.manual_seed(0)
net, features = TwoHeads().eval(), torch.randn(1, 4, 8, 8)
model = torch.jit.freeze(torch.jit.trace(net, features) if options.cured else torch.jit.script(net))
print(f"the model itself is fine: its output has shape {list(model(features).shape)}")

lowered = model.graph.copy()
torch._C._jit_pass_cse(lowered)
eliminate_exceptions(lowered)
print("EliminateExceptions returned")
