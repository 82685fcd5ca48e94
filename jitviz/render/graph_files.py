"""A view of a graph as a file: SVG, DOT, or one offline page."""

from __future__ import annotations

import os
from pathlib import Path

from markupsafe import Markup

from jitviz.errors import JitvizError
from jitviz.ir.explorer import Explorer
from jitviz.ir.inspection import inspect
from jitviz.ir.room import room_to_work
from jitviz.render.dot import to_dot
from jitviz.render.layout import lay_out
from jitviz.render.picture import to_svg
from jitviz.render.templating import asset, fill

FORMATS = (".svg", ".dot", ".html")


def checked_destination(path: str | os.PathLike[str]) -> Path:
    destination = Path(os.path.expanduser(path))
    if destination.suffix.lower() not in FORMATS:
        raise JitvizError(f"{destination} must end in {', '.join(FORMATS)}, which sets the format.")
    if not destination.absolute().parent.is_dir():
        raise JitvizError(f"The folder {destination.parent} does not exist. Create it first.")
    return destination


@room_to_work()
def save_graph(explorer: Explorer, path: str | os.PathLike[str]) -> None:
    destination = checked_destination(path)
    suffix = destination.suffix.lower()
    if suffix == ".dot":
        text = to_dot(explorer.scene())
    else:
        text = to_svg(*lay_out(explorer), standalone=True) if suffix == ".svg" else _page(explorer)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(destination)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise JitvizError(f"{destination} could not be written: {error.strerror}.") from error


def _page(explorer: Explorer) -> str:
    scene, layout = lay_out(explorer)
    outline = explorer.outline
    styles = "".join(map(asset, ("theme.css", "picture.css", "explorer.css")))
    return fill(
        "graph_page.html",
        name=explorer.frame.graph.name,
        warnings=explorer.warnings,
        picture=Markup(to_svg(scene, layout)),
        inspections={item.id: inspect(outline, item) for item in (outline.root, *scene.shown_as)},
        styles=Markup(styles),
        script=Markup(asset("viewport.js") + asset("graph_page.js")),
    )
