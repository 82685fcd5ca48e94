"""A script: for each saved model named, print whether torch's own EliminateExceptions hangs."""

import ctypes
import os
import signal
import sys

import torch

SYMBOL = "_ZN5torch3jit19EliminateExceptionsERSt10shared_ptrINS0_5GraphEE"
HOLDER_OFFSET = 24  # of the shared_ptr in a pybind11 object

library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so"))
for path in sys.argv[1:]:
    graph = torch.jit.freeze(torch.jit.load(path).eval()).graph
    torch._C._jit_pass_cse(graph)
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)  # CPU time, so a busy machine is no hang
        library[SYMBOL](ctypes.c_void_p(id(graph) + HOLDER_OFFSET))
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print("result:", {0: "returns", -signal.SIGVTALRM: "hangs"}[status])
