"""Check a patch by running both texts in this process, with none of jitviz's comparisons."""

import contextlib
import linecache
import re
import sys
import types
import uuid

import torch


def with_diff(text, diff):
    old, new, position = text.splitlines(keepends=True), [], 0
    for line in diff.splitlines(keepends=True)[2:]:
        if header := re.match(r"@@ -(\d+)", line):
            new += old[position : int(header[1]) - 1]
            position = int(header[1]) - 1
            continue
        position += line[0] in " -"
        new += [line[1:]] if line[0] in " +" else []
    return "".join(new + old[position:])


def executed(text, path, may_raise=False):
    """The script's globals. TorchScript needs its file, and a module name that is new to it."""
    path.write_text(text)
    linecache.checkcache(str(path))
    module = types.ModuleType(f"script_{uuid.uuid4().hex}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    torch.manual_seed(0)  # so that two texts build the same weights
    with contextlib.suppress(*([Exception] if may_raise else [])):
        exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return vars(module)


def assert_same_calls(original, patched, calls, patched_calls, modes=(False, True)):
    """Evaluate the calls of `model` in each script's globals, with new tensors for `x`."""
    generator = torch.Generator().manual_seed(1)
    for is_training in modes:
        for scale in (0.1, 1.0, 30.0):
            x, results = scale * torch.randn(3, 4, generator=generator), []
            for names, code in ((original, calls), (patched, patched_calls)):
                if hasattr(names["model"], "training"):
                    names["model"].train(is_training)
                given = x.clone()
                fresh = {"x": given, "batch": {"x": given, "y": given.flip(0)}}
                torch.manual_seed(2)
                results.append((eval(code, names | fresh), given))
            torch.testing.assert_close(results[1], results[0])
