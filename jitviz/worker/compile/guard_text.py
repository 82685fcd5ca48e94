"""What the text of a failed guard says. It needs no torch, so a pasted log is read too."""

from __future__ import annotations

import re
from typing import Any

_SOURCE = re.compile(r"[LG]\['[^']+'\](?:\.\w+\b(?!\()|\[[^\[\]]+\])*")
_OF_A_TENSOR = re.compile(
    r"^tensor '.*' (size|stride|rank|dtype|dispatch key set|requires_grad)s? mis"
)
_AXIS = re.compile(r"mismatch at index (\d+)|\.(?:size|stride)\(\)\[(\d+)\]")
_EXPECTED = re.compile(r"[Ee]xpected:? (.+?), (?:actual|got)| (?:==|is) (.+)$")
_KINDS = {
    r"^GLOBAL_STATE|^___check_global_state": "global state",
    r"\.size\(\)\[": "size",
    r"\.stride\(\)\[": "stride",
    r"^len\(|^not [LG]|___tuple_iterator_len": "length",
    r"dict\.keys|___dict_contains|KeyError": "keys",
    r"___check_obj_id": "identity",
    r"___check_type_id|expected type of": "type",
    r" == | is ": "value",
}


def readable(source: str) -> str:
    """`self.head.weight` for `L['self']._modules['head']._parameters['weight']`."""
    text = re.sub(r"\._(?:modules|parameters|buffers)\['([^']+)'\]", r".\1", source)
    text = re.sub(r"^[LG]\['([^']+)'\]", r"\1", text)
    text = re.sub(r"^__import_(\w+)", lambda found: found[1].replace("_dot_", "."), text)
    return re.sub(r"\.__code__$|\.__dict__", "", text)


def read_guard(whole: str) -> dict[str, Any]:
    text = re.split(r" +# ", whole)[0].strip()
    of_a_tensor, found, axis = _OF_A_TENSOR.match(text), _SOURCE.search(text), _AXIS.search(text)
    kinds = (kind for pattern, kind in _KINDS.items() if re.search(pattern, text))
    kind = (
        of_a_tensor[1].replace("dispatch key set", "device")
        if of_a_tensor
        else next(kinds, "other")
    )
    source, expected = found[0] if found else "", _EXPECTED.search(text)
    was = (expected[1] or expected[2])[:60] if expected else ""
    return {
        "kind": kind,
        "source": source,
        "subject": readable(source) or text.partition("changed:")[2].strip(),
        "axis": int(axis[1] or axis[2]) if axis else None,
        "was": "0" if text.startswith("not ") else was,
        "guard": _SOURCE.sub(lambda each: readable(each[0]), text)[:300],
    }
