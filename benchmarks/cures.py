"""Run `fix` on each script in a folder, and check what it hands over in plain Python.

    python benchmarks/cures.py FOLDER

Each script builds a module, gives it to torch.jit.script, torch.compile or torch.export.export, and
calls the result with tensors. Nothing of jitviz's takes part in the check.
"""

import collections
import contextlib
import copy
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import finish, hold

RETREATS = ("fullgraph=False", "compiler.disable", "disable=True", "jit.ignore", "jit.unused")


def calls_of(path, compiles):
    """Runs a script. Gives what it called last, the inputs, and the module if nothing compiled."""
    import torch

    seen = {}

    def noting(function):
        def call(*args, **kwargs):
            seen.update(function=function, inputs=copy.deepcopy((args, kwargs)))
            return function(*args, **kwargs)

        return call

    def watched(build, is_an_export=False):
        def built(model, *args, **kwargs):
            if sys._getframe(1).f_code.co_filename != str(path):
                return build(model, *args, **kwargs)
            made = build(model, *args, **kwargs) if compiles else model
            if not is_an_export:
                return noting(made) if isinstance(model, torch.nn.Module) else made
            return types.SimpleNamespace(module=lambda: noting(made.module() if compiles else made))

        return built

    torch.jit.script, torch.compile = watched(torch.jit.script), watched(torch.compile)
    torch.export.export = watched(torch.export.export, True)
    runpy.run_path(str(path), run_name="__main__")
    return seen["function"], seen["inputs"]


def outputs_of(path, compiles):
    """For the script's inputs, for other values, and for other batches. None where it raises."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    torch.set_num_threads(1)
    function, inputs = calls_of(path, compiles)

    def like(batch=None, scale=1.0, shift=0.0):
        def made(x):
            x = x if batch is None else x[torch.arange(batch) % len(x)]
            return torch.rand_like(x) * scale + shift if x.is_floating_point() else x

        return made

    found = []
    for seed, change in enumerate([torch.clone, like(), like(None, 6, -3), like(3), like(7)]):
        torch.manual_seed(seed)
        try:
            args, kwargs = tree_map_only(torch.Tensor, change, inputs)
            leaves = tree_leaves(function(*args, **kwargs))
            numbers = (leaf for leaf in leaves if isinstance(leaf, torch.Tensor | int | float))
            found.append([torch.as_tensor(leaf).detach().double().numpy() for leaf in numbers])
        except Exception:
            found.append(None)
    return found


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(outputs_of, *arguments).result()


def is_right(original, patched):
    import numpy

    def same(want, got):
        close = (
            a.shape == b.shape and numpy.allclose(a, b, 1e-3, 1e-5, equal_nan=True)
            for a, b in zip(want, got, strict=False)
        )
        return len(want) == len(got) and all(close)

    try:
        pairs = zip(in_a_new_process(original, False), in_a_new_process(patched, True), strict=True)
    except Exception:
        return False
    return all(want is None or (got is not None and same(want, got)) for want, got in pairs)


def outcome_of(script):
    import jitviz

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        original, patched = Path(folder, "original.py"), Path(folder, "patched.py")
        original.write_bytes(script.read_bytes())
        found = jitviz.fix(original, patched)
        if found.status != "fixed":
            return found.status if found.patch else "no patch", found
        before, after = original.read_text(), patched.read_text()
        if any(after.count(word) > before.count(word) for word in RETREATS):
            return "WRONG TICK", found
        if not is_right(original, patched):
            return "WRONG TICK", found
        return "cure, in parts" if after.count("jit.trace") > before.count(
            "jit.trace"
        ) else "cure", found


multiprocessing.set_forkserver_preload(["torch", "torch._dynamo"])
if __name__ == "__main__":
    tally = collections.Counter()
    for script in sorted(Path(sys.argv[1]).resolve().glob("*.py")):
        started = time.perf_counter()
        outcome = outcome_of(script)[0]
        tally[outcome] += 1
        print(f"{script.name}: {outcome}, in {time.perf_counter() - started:.0f} s", flush=True)
    hold(f"Of {tally.total()}: {dict(tally)}", not tally["WRONG TICK"])
    finish()
