"""What version 2 of the format stores. This is the format, whatever the record's classes become.

A field that is missing here is not saved. One may be added without a new version if it has a
default, since a reader skips what it does not know. Any other change needs a step in upgrade.py.
"""

from __future__ import annotations

from jitviz.record.bundle import Dependencies
from jitviz.record.comparison import Comparison
from jitviz.record.finding import Finding
from jitviz.record.gate import Gate
from jitviz.record.graph import Block, Graph, Method, Module, Node, Provenance, Site, Value
from jitviz.record.observation import Observation
from jitviz.record.patch import FilePatch, Patch
from jitviz.record.profile import Profile, Stack
from jitviz.record.record import Checked, Record, Subject
from jitviz.record.remedy import Remedy
from jitviz.record.run import Effect, Failure, Run, Setup
from jitviz.record.span import Call, Span
from jitviz.record.value_summary import ValueSummary
from jitviz.record.verification import Check

VERSION = 2

_SPAN = "id parent frontend category started seconds finished raised starved location graph"
_OBJECTS: dict[type, str] = {
    Dependencies: "script modules packages data lacking edited cwd import_folders module",
    Record: "subject runs findings remedies checked gate chosen",
    Gate: "ignore budget fail_on",
    Subject: "name kind source arguments",
    Checked: "graph grad inputs input_names",
    Run: (
        "outcome settings purpose baseline release setup environment effects calls other_spans "
        "graphs plans comparisons observations output notes gaps seconds peak_memory failure exit "
        "stack profiles unsampled held patch sources"
    ),
    Setup: "revision timeout max_memory in_own_python seeded was_forked",
    Effect: "applied reason",
    Span: f"{_SPAN} kind name",
    Call: (
        f"{_SPAN} callable index origin method inputs input_names grad cudnn optimize memory "
        "cuda_memory"
    ),
    Comparison: "callable index against verdict aspect detail stage",
    Observation: "kind data",
    Failure: "type message traceback location span",
    Profile: "span started stacks",
    Finding: (
        "rule severity message remedy location evidence run calls graph method places settings "
        "alternatives verified module source_line untried_edit"
    ),
    Remedy: (
        "settings run baseline verdict reason cures worst warm_up steady cut_short outputs edit "
        "release leaves checks grade gives_up"
    ),
    Check: "name result detail",
    Patch: "title files costs folder",
    FilePatch: "name is_script checksum hunks newline encoding other_endings",
    Graph: "name frontend origin methods entries modules warnings provenance conditions",
    Method: "name values body defaults",
    Module: "class_name children attributes parameters methods",
}
_ARRAYS: dict[type, str] = {
    Site: "file line text in_torch",
    ValueSummary: "kind value items dtype shape device requires_grad",
    Stack: "frames seconds",
    Provenance: "steps source traced_in_training tracer_warnings",
    Value: "name type dtype shape device annotated_grad",
    Block: "params nodes returns",
    Node: "id kind inputs outputs blocks schema name constant callee sites scope",
}

OBJECTS = {kind: tuple(names.split()) for kind, names in _OBJECTS.items()}
"""What is stored as a JSON object, with these keys."""
ADDED = {
    Dependencies: ("cwd", "import_folders", "module"),
    Record: ("gate", "chosen"),
    Run: ("sources",),
    Remedy: ("release", "leaves", "checks", "grade", "gives_up"),
    Graph: ("conditions",),
    Finding: ("untried_edit",),
    FilePatch: ("other_endings",),
}
"""The keys that came after the version did. They are written only where they have a value."""
ARRAYS = {kind: tuple(names.split()) for kind, names in _ARRAYS.items()}
"""What is stored as an array, in this order. There are millions of these, so they are the record's
named tuples as they are, and a test holds those to this table."""
