"""The export to a folder: a repository to push, which Binder builds and Colab opens."""

from __future__ import annotations

import io
import shlex
from dataclasses import replace

from jitviz.errors import JitvizError
from jitviz.exports.addresses import Repository
from jitviz.exports.cures import cure_parts
from jitviz.exports.markdown import text
from jitviz.exports.notebook import notebook_text
from jitviz.exports.reproduction import FOLDER, Reproduction
from jitviz.exports.script import script_text, shortcomings
from jitviz.exports.unreproduced import unreproduced
from jitviz.exports.wheel import own_wheel
from jitviz.record.bundle import IN_A_REPOSITORY, Attachment
from jitviz.record.finding import is_fault
from jitviz.record.format.archive import write_bundle
from jitviz.render.report.summary import telling_run
from jitviz.render.templating import fill

NOTEBOOK = "reproduction.ipynb"
_SCRIPT = "reproduce.py"
_HOST = "3.12", "2.14"
"""The Python, and the torch to stay below, for a jitviz that replays on another release."""

OWN_NAMES = ("README.md", NOTEBOOK, _SCRIPT, IN_A_REPOSITORY, "binder")
"""What every repository has at its top."""


def repository_files(
    about: Reproduction, install_from: str, repository: Repository | None
) -> dict[str, Attachment]:
    bundle, torch = about.bundle, about.torch
    python, beyond = _HOST
    wanted = []
    if torch and about.python and not about.has_its_own_torch:
        python, beyond = about.python, f"{torch.major}.{torch.minor + 1}"
        wanted = list(bundle.dependencies.packages)
    files: dict[str, bytes] = {}
    if install_from:
        wanted.append(f"jitviz @ {install_from}")
    else:
        name, wheel = own_wheel()
        files[f"binder/{name}"] = wheel
        wanted.append(f"./binder/{name}")
    saved = io.BytesIO()
    record = bundle.record
    if about.position != telling_run(record):
        record = replace(record, chosen=about.position)
    write_bundle(replace(bundle, record=record, attached={}), saved)
    texts = {
        "README.md": _readme(about, repository),
        NOTEBOOK: notebook_text(about, install_from, False, repository),
        _SCRIPT: script_text(about, embeds_files=False),
        "binder/environment.yml": fill(
            "exports/environment.yml.jinja", python=python, beyond=beyond
        ),
        "binder/postBuild": "#!/usr/bin/env bash\nset -euo pipefail\n\n"
        f"python -m pip install --no-cache-dir -- {shlex.join(wanted)}\n",
    }
    own = [*bundle.dependencies.modules, *bundle.attached]
    if taken := [name for name in own if name.partition("/")[0] in (*OWN_NAMES, FOLDER)]:
        raise JitvizError(
            f"A repository has its own use for the name {taken[0]}. Rename that file."
        )
    files |= {
        name: (content.rstrip("\n") + "\n").encode(errors="backslashreplace")
        for name, content in texts.items()
    }
    for name in bundle.dependencies.modules:  # to the letter, or the README's diff may not apply
        files[name] = about.unpatched[name].encode(errors="backslashreplace")
    files[IN_A_REPOSITORY] = saved.getvalue()
    return {name: Attachment.of(data) for name, data in files.items()} | dict(bundle.attached)


def _readme(about: Reproduction, repository: Repository | None) -> str:
    faults = [each for each in about.findings if is_fault(each)]
    return fill(
        "exports/README.md.jinja",
        name=text(about.name),
        ran_on=about.ran_on,
        binder=repository and repository.binder(NOTEBOOK),
        colab=repository and repository.colab(NOTEBOOK),
        faults=[(text(each.rule), text(each.message)) for each in faults],
        unfinished=list(map(text, about.unfinished)),
        gaps=list(
            map(text, [*about.obstacles, *unreproduced(about, ".zip"), *shortcomings(about)])
        ),
        label=about.cure and text(about.cure.label),
        cure=about.cure and "\n\n".join(cure_parts(about)),
        patch=about.run.patch and text(about.run.patch.title),
        notebook=NOTEBOOK,
        script=_SCRIPT,
        saved=IN_A_REPOSITORY,
        others=list(map(text, [*about.bundle.dependencies.modules, *about.bundle.attached])),
    )
