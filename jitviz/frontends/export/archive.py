"""Read a `.pt2` file's graph as data. Nothing in it is unpickled or evaluated.

torch.export.load does both, so it can run whatever the file's author liked.
"""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jitviz.common.large_graphs import building_in_bulk
from jitviz.common.units import size
from jitviz.errors import JitvizError
from jitviz.facts.frontend import Signature
from jitviz.frontends.export.serialized import dense_bytes, graph_of
from jitviz.record.graph import Graph

MAX_JSON = 256 * 2**20
_PROGRAM = re.compile(r"[^/]+/models/[^/]+\.json|serialized_exported_program\.json")
_WEIGHT_LIST = re.compile(r"[^/]+/data/(weights|constants)/[^/]+_config\.json")
_SCHEMAS = range(5, 9)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, NotImplementedError)
_NONSENSE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, StopIteration)


@building_in_bulk()
def read_program(path: Path) -> Graph:
    from jitviz.record.format.consistency import Inconsistent, check_graph

    try:
        data, checksums = _json_in(path)
        if (schema := data["schema_version"]["major"]) not in _SCHEMAS:
            raise JitvizError(
                f"{path} has version {schema:d} of torch.export's format, which jitviz cannot "
                "draw from the file. Load it in a script, and give jitviz that."
            )
        graph = graph_of(data, path.name, checksums)
        check_graph(graph)
    except (Inconsistent, *_DAMAGE, *_NONSENSE) as error:
        raise _damaged(path) from error
    return graph


def read_signature(path: Path) -> Signature:
    """A program takes each argument only as its example gave it: by position, or by keyword."""
    try:
        module = _json_in(path)[0]["graph_module"]
        call = module["module_call_graph"][0]["signature"]
        args, kwargs = json.loads(call["in_spec"])[1]["children_spec"]
        names = call.get("forward_arg_names") or _input_names(module, args["children_spec"])
        positional = names[: len(args["children_spec"])]
        return Signature(tuple(map(str, positional)), frozenset(json.loads(kwargs["context"])))
    except (*_DAMAGE, *_NONSENSE) as error:
        raise _damaged(path) from error


def _input_names(module: Any, args: list[Any]) -> list[str]:
    """Older files name only the graph's inputs, which are the arguments if none is nested."""
    specs = (spec for spec in module["signature"]["input_specs"] if "user_input" in spec)
    tensors = [spec["user_input"]["arg"].get("as_tensor") for spec in specs][: len(args)]
    is_flat = len(tensors) == len(args) and all(tensors) and not any(arg["type"] for arg in args)
    return [tensor["name"] for tensor in tensors] if is_flat else []


def _damaged(path: Path) -> JitvizError:
    return JitvizError(f"{path} is cut short or damaged. Save or download it again.")


def _json_in(path: Path) -> tuple[Any, dict[str, str]]:
    """The program, and the checksums of its tensors."""
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if _PROGRAM.fullmatch(each.filename)]
        if not members:
            raise JitvizError(
                f"{path} has no exported program in it, as when AOTInductor made it. Give the "
                "file that torch.export.save writes, or replay this one with its inputs."
            )
        member = min(members, key=lambda each: not each.filename.endswith("/model.json"))
        if member.file_size > MAX_JSON:
            raise JitvizError(
                f"The graph in {path} is over {size(MAX_JSON)}. Export one of its submodules."
            )
        return json.loads(archive.read(member)), dict(_checksums_in(archive))


def _checksums_in(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """As the archive has them, so no weight is read. Raises if one that is listed is missing."""
    for listing in archive.infolist():
        if _WEIGHT_LIST.fullmatch(listing.filename) and listing.file_size <= MAX_JSON:
            folder = listing.filename.rpartition("/")[0]
            for path, about in json.loads(archive.read(listing))["config"].items():
                member = archive.getinfo(f"{folder}/{about['path_name']}")
                if member.CRC and member.file_size == dense_bytes(about.get("tensor_meta")):
                    yield path, f"#{member.CRC:08x}"
