"""Seeded TorchScript programs with branches, loops, views, lists and in-place operations."""

import random

NAMES = "abcd"
EXPRESSIONS = [
    "{x} + {y}",
    "{x} * {y}",
    "torch.tanh({x})",
    "{x}.detach()",
    "{x}.data",
    "{x}",
    "{x}.clone()",
    "{x}.t()",
    "{x}.view(2, 2)",
    "{x}.contiguous()",
    "{x}.reshape(2, 2)",
    "{x}.to(torch.float32)",
    "{x}.to(torch.int64).to(torch.float32)",
    "{x}.type_as({y})",
    "({x} > {y}).float()",
    "torch.zeros_like({x})",
    "torch.ones(2, 2)",
    "{x}.max(0, True)[0].expand(2, 2).clone()",
    "{x}.max(0, True)[1].expand(2, 2).float()",
    "{x}.sort()[1].float()",
    "torch.where({x} > 0, {y}, {z})",
    "torch.cat([{x}, {y}])[:2]",
    "torch.stack([{x}, {y}]).unbind(0)[1].clone()",
    "torch.dropout({x}, 0.5, False)",
    "{x}.expand_as({y})",
    "{x} * float({y}.sum())",
    "torch.special.expit({x})",
    "helper({x}, {y})[1]",
    "kept[-1]",
    "kept[0]",
    "torch.stack(kept).sum(0)",
    'table["k"]',
]
STATEMENTS = [
    "{x}.add_({y})",
    "{x} += {y}",
    "{x}[0] = {y}[1]",
    "{x}.t().mul_({y})",
    "{x}.copy_({y})",
    "{x}.relu_()",
    "kept.append({x})",
    "kept[0] = {x}",
    "kept = [{x}, {y}]",
    'table["k"] = {x}',
    "{x}, {y} = {y}, {x}",
    "{x} = {y}.detach().clone().requires_grad_()",
    "{x}.detach_()",
]
HEADER = """
import torch

def helper(x, y):
    return x.detach(), y * 2

def f(p, q, flag: bool, other: bool, turns: int):
    a, b, c, d = p * 1, q * 1, p.detach() * 1, torch.ones(2, 2)
    kept = [c]
    table = {"k": d}
"""


def program(seed):
    chance = random.Random(seed)
    return HEADER + "\n".join(_block(chance, 1)) + "\n    return a, b, c, d\n"


def _block(chance, depth):
    indent = "    " * depth
    for _ in range(chance.randint(1, 5 if depth == 1 else 3)):
        names = dict(zip("xyz", chance.sample(NAMES, 3), strict=True))
        roll = chance.random()
        if roll < 0.3 and depth < 4:
            opening = chance.choice(
                ["if flag:", "if other:", "for _ in range(turns):", "for _ in range(2):"] * 2
                + ["with torch.no_grad():"]
            )
            yield indent + opening
            yield from _block(chance, depth + 1)
            if opening.startswith("if") and chance.random() < 0.6:
                yield indent + "else:"
                yield from _block(chance, depth + 1)
        elif roll < 0.52:
            yield indent + chance.choice(STATEMENTS).format(**names)
        else:
            yield f"{indent}{chance.choice(NAMES)} = {chance.choice(EXPRESSIONS).format(**names)}"
