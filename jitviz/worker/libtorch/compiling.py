"""Builds a program against this Python's torch: `python compiling.py COMPILER SOURCE OUTPUT`."""

import os
import sys

import torch


def command(compiler: str, source: str, output: str) -> "list[str]":
    root = os.path.dirname(torch.__file__)
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    return [
        compiler,
        "-std=c++20" if release >= (2, 10) else "-std=c++17",
        "-w",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        f"-I{root}/include",
        f"-I{root}/include/torch/csrc/api/include",
        source,
        f"-o{output}",
        f"-L{root}/lib",
        f"-Wl,-rpath,{root}/lib",
        "-Wl,--no-as-needed",  # or a GPU's kernels, which register themselves, would be left out
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
        "-pthread",
    ]


if __name__ == "__main__":
    os.execv(sys.argv[1], command(*sys.argv[1:]))
