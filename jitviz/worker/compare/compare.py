"""The one comparison: whether a call did what the original did.

Whole numbers, strings, shapes and dtypes must be the same. Other numbers may be apart by rounding,
and the original's own rounding is measured by making its call in float64 too.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

import torch

from . import values
from .values import Leaf

Outcome = Dict[str, Any]
"""All that a call did. outcome.py makes one, and lists its keys."""
Rounding = Dict[str, Tuple[float, float]]
"""By a leaf's path, how far the original is from its float64 self: at most, and as a mean."""
Calibrate = Callable[[], Optional[Rounding]]

RANDOM = "it draws random numbers"
_EFFECTS = {"inputs": "values", "containers": "values", "state": "state"}
"""The other parts of an outcome that have values, and the aspect of a difference in each."""
# As a share of a value's size. The first holds beside measured rounding, the second without it.
_TOLERANCES = {
    "float64": (1e-7, 1e-6),
    "float32": (1e-4, 1e-3),
    "float16": (2e-3, 3e-2),
    "bfloat16": (1.6e-2, 1e-1),
}
_TF32_TOLERANCE = 1e-2
_MEAN_SHARE = 0.4
"""Rounding does not put every value at the edge of the tolerance, but a wrong factor does."""
_TIMES_THE_ROUNDING = 10, 4
"""For the largest gap, and for the mean one. Fusing and folding round in other places."""
_TINY = 1e-5
_NOISE_SHARE = 0.25
_GRADIENT_SHARE = 1e-2
_SHARE_OF_THE_LARGEST_GRADIENT = 1e-4
"""A gradient that should cancel to zero is all rounding."""


class Verdict(NamedTuple):
    word: str
    """equal, differs, not comparable or eager raises."""
    aspect: str = ""
    detail: str = ""


def compare(
    got: Outcome,
    expected: Outcome,
    aspects: tuple[str, ...] = ("dtype", "values"),
    calibrate: Calibrate = lambda: None,
) -> Verdict:
    """`calibrate` is asked only if numbers differ, and `expected` has no rounding of its own."""
    if "error" in expected:
        return Verdict("eager raises", "", expected["error"])
    if "error" in got:
        return Verdict("differs", "raises", f"it raises {got['error']}")
    # Its outputs may be equal by the luck of one draw.
    if expected.get("python_drew") and got.get("python_drew") is False:
        detail = "eager draws a random number in Python, and the compiled model never does"
        return Verdict("differs", "values", detail)
    if expected.get("changed_a_container") and got.get("changed_a_container") is False:
        detail = (
            "eager changes a list, dict or object that it is given, and compiled code only a copy"
        )
        return Verdict("differs", "values", detail)
    found = _first_difference(got, expected, aspects, {})
    if found and found.aspect in ("values", "state"):
        if got.get("random") and expected["random"] and not _drew_alike(got, expected):
            return Verdict("not comparable", "random", RANDOM)
        found = _first_difference(got, expected, aspects, expected.get("rounding") or calibrate())
    if found:
        return found
    if "gradients" in got and "gradients" in expected:
        mine, theirs = _without_a_wrapper(got["gradients"]), expected["gradients"]
        shared = {name: gradient for name, gradient in theirs.items() if name in mine}
        detail = gradient_difference(mine, shared, got.get("is_coarse", False))
        if detail:
            return Verdict("differs", "gradients", detail)
        if len(shared) < len(theirs):
            return Verdict("not comparable", "", f"it has no {min(set(theirs) - set(shared))}")
    return _without_a_difference(got, expected)


def difference(
    mine: list[Leaf], theirs: list[Leaf], aspects: tuple[str, ...], rounds: bool = False
) -> bool:
    """Whether two values inside a model are apart, for finding the place of a known fault.

    If one side `rounds` in other places, a tiny value shows nothing.
    """
    found = _between(mine, theirs, aspects, None, False, True)
    return found is not None and (found.word == "differs" or not rounds)


def gradient_difference(mine: dict[str, Any], theirs: dict[str, Any], is_coarse: bool) -> str:
    """Nothing if they agree. Both have tensors by name."""
    pairs = {
        name: (numbers_of(mine[name]) if name in mine else numbers_of(grad) * 0, numbers_of(grad))
        for name, grad in theirs.items()
    }
    sizes = {name: _largest(expected) for name, (_, expected) in pairs.items()}
    is_coarse = is_coarse or any("16" in str(grad.dtype) for grad in theirs.values())
    floor = _SHARE_OF_THE_LARGEST_GRADIENT * max(sizes.values(), default=0.0)
    for name, (got, expected) in pairs.items():
        if got.shape != expected.shape:
            return f"the gradient of {name} has {len(got):,} values, against {len(expected):,}"
        lost = torch.isfinite(expected) & ~torch.isfinite(got)
        if lost.any():
            word = "NaN" if torch.isnan(got[lost]).any() else "infinite"
            return f"the gradient of {name} is {word}, where eager's is {expected[lost][0]:.5g}"
        if not got.abs().sum() and sizes[name] > floor + 1e-6:
            return f"{name} gets no gradient, where eager's largest value is {sizes[name]:.3g}"
        gap = _largest(got - expected)
        if gap > (_GRADIENT_SHARE * sizes[name] + floor) * (20 if is_coarse else 1) + 1e-6:
            return (
                f"the gradient of {name} is off by up to {gap:.3g}, where eager's largest value "
                f"is {sizes[name]:.3g}"
            )
    return ""


def rounding_between(plain: Outcome, precise: Outcome) -> Rounding | None:
    """`precise` is the same call in float64. None if that went another way."""
    if "error" in plain or "error" in precise:
        return None
    by_path, found = {leaf["path"]: leaf for leaf in all_leaves(precise)}, {}
    for leaf in all_leaves(plain):
        other = by_path.get(leaf["path"], {})
        if torch.is_tensor(leaf["values"]) and torch.is_tensor(other.get("values")):
            if leaf["shape"] != other["shape"]:
                return None
            gaps = (numbers_of(leaf["values"]) - numbers_of(other["values"])).abs()
            found[leaf["path"]] = _largest(gaps), _mean(gaps)
    return found or None


def tolerance_of(leaf: Leaf, is_measured: bool = False, is_coarse: bool = False) -> float:
    dtype: str = leaf.get("dtype", "float32").replace("complex64", "float32")
    if dtype == "float32" and leaf.get("device", "").startswith("cuda") and not is_coarse:
        return _TF32_TOLERANCE
    dtype = "bfloat16" if is_coarse or dtype.startswith("float8") else dtype
    return _TOLERANCES.get(dtype, _TOLERANCES["float64"])[not is_measured]


def numbers_of(tensor: Any) -> Any:
    dense = tensor if tensor.layout == torch.strided else tensor.to_dense()
    real = torch.view_as_real(dense) if "complex" in str(dense.dtype) else dense
    return real.detach().cpu().double().reshape(-1)


def all_leaves(outcome: Outcome) -> list[Leaf]:
    return [leaf for part in ("result", *_EFFECTS) for leaf in outcome.get(part, ())]


def _without_a_wrapper(mine: dict[str, Any]) -> dict[str, Any]:
    """A patch may have put the model inside another."""
    inner = {name.partition(".")[2]: gradient for name, gradient in mine.items()}
    return {**inner, **mine}


def _drew_alike(got: Outcome, expected: Outcome) -> bool:
    return bool(got.get("draws")) and got["draws"] == expected.get("draws")


def _first_difference(
    got: Outcome, expected: Outcome, aspects: tuple[str, ...], rounding: Rounding | None
) -> Verdict | None:
    """An empty `rounding` allows none, and None means that it could not be measured."""
    is_coarse = bool(got.get("is_coarse") or expected.get("is_coarse"))
    # A trace makes tuples of lists, dicts and objects, and has no None.
    by_order = got.get("flattens", False) or "nones" not in got or "nones" not in expected
    found = [_between(got["result"], expected["result"], aspects, rounding, is_coarse, by_order)]
    if not by_order and sorted(got["nones"]) != sorted(expected["nones"]):
        path = min(set(got["nones"]) ^ set(expected["nones"]))
        where = "only here" if path in got["nones"] else "only in eager"
        found.append(Verdict("differs", "structure", f"{path} is None {where}"))
    for part, aspect in _EFFECTS.items():
        mine = {leaf["path"]: leaf for leaf in got.get(part, ())}
        theirs = [leaf for leaf in expected.get(part, ()) if leaf["path"] in mine]
        own = [mine[leaf["path"]] for leaf in theirs]
        verdict = _between(own, theirs, ("values",), rounding, is_coarse, False)
        is_wrong = verdict is not None and verdict.word == "differs"
        found.append(verdict._replace(aspect=aspect) if verdict and is_wrong else verdict)
    return _gravest(found)


def _gravest(verdicts: list[Verdict | None]) -> Verdict | None:
    return min(filter(None, verdicts), key=lambda verdict: verdict.word != "differs", default=None)


def _between(
    mine: list[Leaf],
    theirs: list[Leaf],
    aspects: tuple[str, ...],
    rounding: Rounding | None,
    is_coarse: bool,
    by_order: bool,
) -> Verdict | None:
    paths = {leaf["path"] for leaf in mine}
    shared = [leaf for leaf in theirs if leaf["path"] in paths]
    if mine and len(mine) == len(shared) < len(theirs):
        lost = {
            re.sub(r"(?<=\]).*", "", leaf["path"]) for leaf in theirs if leaf["path"] not in paths
        }
        if all(path.startswith("output['") for path in lost):
            found = _between(mine, shared, aspects, rounding, is_coarse, by_order)
            return found or Verdict("differs", "fewer keys", f"it has no {', '.join(sorted(lost))}")
    if len(mine) != len(theirs):
        return Verdict("differs", "structure", f"it has {len(mine)} outputs, against {len(theirs)}")
    by_path = {leaf["path"]: leaf for leaf in theirs}
    stray = next((leaf["path"] for leaf in mine if leaf["path"] not in by_path), None)
    if stray is None:  # dicts may differ in order
        theirs = [by_path[leaf["path"]] for leaf in mine]
    elif not by_order:
        return Verdict("differs", "structure", f"it has {stray}, and eager has not")
    pairs = list(zip(mine, theirs))
    for aspect in ("shape", *aspects):
        if aspect == "values":
            found = _gravest([_values_apart(*pair, rounding, is_coarse) for pair in pairs])
            if found:
                return found
        for first, second in pairs if aspect != "values" else ():
            # A Python number has only a shape.
            if aspect in first and aspect in second and first[aspect] != second[aspect]:
                words = f"{first['path']} has {aspect} {first[aspect]}, against {second[aspect]}"
                return Verdict("differs", aspect, words)
    return None


def _values_apart(
    first: Leaf, second: Leaf, rounding: Rounding | None, is_coarse: bool
) -> Verdict | None:
    mine, theirs, path = first["values"], second["values"], first["path"]
    if mine is None or theirs is None:
        return None
    if isinstance(mine, str) or isinstance(theirs, str):
        is_same = type(mine) is type(theirs) and mine == theirs
        return None if is_same else Verdict("differs", "values", f"{path} is another string")
    is_whole = any(kind in str(t.dtype) for t in (mine, theirs) for kind in ("int", "bool"))
    # Large whole numbers do not survive as floats.
    unequal = (mine != theirs).reshape(-1) if is_whole and mine.dtype == theirs.dtype else None
    mine, theirs = numbers_of(mine), numbers_of(theirs)
    if mine.shape != theirs.shape:
        return Verdict("differs", "dtype", f"{path} is complex on one side only")
    if unequal is None:
        unequal = ((mine == theirs) | (torch.isnan(mine) & torch.isnan(theirs))) == 0
    if not unequal.any():
        return None
    gaps, sizes = (mine - theirs).abs(), theirs.abs()
    counted = sizes[torch.isfinite(sizes) & (sizes != 0)]
    usual = counted.median().item() if counted.numel() else 0.0  # a mask's -1e9 excuses nothing
    most, mean = (rounding or {}).get(second["path"], (0.0, 0.0))
    tolerances = (tolerance_of(leaf, rounding is not None, is_coarse) for leaf in (first, second))
    apart = unequal
    if not is_whole:
        allowed = max(tolerances) * (sizes + usual)
        close = torch.isfinite(gaps) & (gaps <= allowed + _TIMES_THE_ROUNDING[0] * most)
        apart = unequal & (close == 0)
        if not apart.any():
            shares = gaps[unequal] / (allowed[unequal] + 2 * _TIMES_THE_ROUNDING[1] * mean + 1e-300)
            is_even = 2 * float(shares.sum()) / len(gaps) > (1 if rounding else _MEAN_SHARE)
            apart = unequal if is_even and len(gaps) >= 4 else apart
    gap = gaps[apart if apart.any() else unequal].max().item()
    # Noise that is as large as the values would excuse anything.
    if most > 100 * _TINY and (is_whole or mean > _NOISE_SHARE * min(_mean(sizes), 100 * usual)):
        words = f"eager's own {path} is noise: in float64 it is off by up to {most:.3g}"
        return Verdict("not comparable", "unstable", words)
    if not apart.any():
        return None
    if rounding is None and not is_whole and gap <= _TINY and second.get("dtype") != "float64":
        return Verdict("not comparable", "tiny", f"{path} is too small to tell from rounding")
    count = f"{int(apart.sum()):,} of {len(gaps):,} values"
    return Verdict("differs", "values", f"{path} is off by up to {gap:.3g}, in {count}")


def _without_a_difference(got: Outcome, expected: Outcome) -> Verdict:
    doubt = values.doubt(got["result"]) or values.doubt(expected["result"])
    if doubt == values.NOTHING:
        held = [{leaf["path"] for leaf in each.get("state", ())} for each in (got, expected)]
        has_effects = expected.get("changed_an_input") or (held[1] and held[1] <= held[0])
        return Verdict("equal") if has_effects else Verdict("not comparable", "nothing", doubt)
    if doubt:
        return Verdict("not comparable", "meta" if doubt == values.META else "", doubt)
    pairs = zip(got["result"], expected["result"])
    halves = [(a["values"], b["values"]) for a, b in pairs if "float16" in a.get("dtype", "")]
    is_rounded = any(
        a is not None and b is not None and a.shape == b.shape and _largest(a.double() - b.double())
        for a, b in halves
    )
    return Verdict("equal", "rounding" if is_rounded else "", values.nans_in(got["result"]))


def _largest(numbers: Any) -> float:
    finite = numbers[torch.isfinite(numbers)]
    return float(finite.abs().max()) if finite.numel() else 0.0


def _mean(numbers: Any) -> float:
    finite = numbers[torch.isfinite(numbers)]
    return float(finite.mean()) if finite.numel() else 0.0
