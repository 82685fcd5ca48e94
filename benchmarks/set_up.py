"""How often `fix` pays for a slow set-up, and what it takes against one run of the fixed script."""

import contextlib
import re
import tempfile
import threading
import time
from pathlib import Path

import psutil
from measuring import finish, hold, report, seconds_of

import jitviz

# A rerun can leave no trace in a file, so the set-up shows itself in its process's name.
SET_UP = """
def load():
    import ctypes, time

    ctypes.CDLL(None).prctl(15, b"setting up")
    time.sleep(5)
    ctypes.CDLL(None).prctl(15, b"python")
    return torch.ones(1)


data = load()
"""
BLOCK = """
class Step{0}(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, gain=0.5):
        return self.linear(x) * gain
"""
HEAD = "import torch\nfrom torch import nn\n"
LEGACY = f"""{HEAD}
class Net(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1) + torch.autograd.Variable(torch.ones(4))

net, x = Net(), torch.rand(3, 2, 2)
"""
SCRIPTS = {
    "five blockers": Path(__file__).with_name("five_blockers.py").read_text(),
    "fifty blockers": HEAD
    + "".join(map(BLOCK.format, range(50)))
    + f"net = nn.Sequential({', '.join(f'Step{n}()' for n in range(50))}).eval()\n"
    + "model = torch.jit.script(net)\nprint(model(torch.rand(3, 8)))\n",
    "torch.compile": LEGACY
    + 'model = torch.compile(net, fullgraph=True, backend="eager")\nprint(model(x))\n',
    "torch.export": LEGACY
    + 'shapes = ({0: torch.export.Dim("rows")},)\n'
    + "program = torch.export.export(net, (x,), dynamic_shapes=shapes)\n"
    + "print(program.module()(x))\n",
}


@contextlib.contextmanager
def set_ups():
    seen, is_over = set(), threading.Event()

    def watch():
        while not is_over.wait(1):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                seen.update(child.pid for child in children if child.name() == "setting up")

    threading.Thread(target=watch).start()
    try:
        yield seen
    finally:
        is_over.set()


for name, text in SCRIPTS.items():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("slow.py").write_text(re.sub("(?<=from torch import nn\n)", SET_UP, text))
        started = time.perf_counter()
        with set_ups() as seen:
            status = jitviz.fix("slow.py", "fixed.py").status
        seconds = time.perf_counter() - started
        hold(f"{name}: {status}, with {len(seen)} set-ups", status == "fixed" and len(seen) <= 3)
        report(f"{name}: fix", seconds, "the fixed script", seconds_of("fixed.py"), goal=3.5)
finish()
