"""What the widgets share: their assets, their answers to the browser, and their saved likeness."""

from __future__ import annotations

import threading
import traceback
import uuid
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from jitviz.errors import JitvizError
from jitviz.render.cell_output import CellOutput

_STATIC = Path(__file__).with_name("static")


def static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


SHARED_SCRIPTS = tuple(map(static, ("dom.js", "connection.js", "saved_copy.js")))


class ActingWidget(anywidget.AnyWidget):
    """The browser sends `{action, value}`, and the method `_do_<action>` answers."""

    _failure = traitlets.Unicode().tag(sync=True)
    _comm_id = traitlets.Unicode().tag(sync=True)
    _saved_copy = traitlets.Dict({"revision": 0}).tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        """`traits` reach the browser with the widget itself, and so before its first view."""
        comm_id = uuid.uuid4().hex  # which anywidget does not tell the browser's side
        super().__init__(model_id=comm_id, _comm_id=comm_id, **traits)
        self._kept_output: CellOutput | None = None
        self._lock = threading.RLock()  # with subshells, answers run beside the main thread
        self.on_msg(self._answer)

    def _answer(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        action = message["action"]
        if action in ("resend", "saved-copy"):  # the page's own requests, which change nothing
            with self._lock:
                self.send_state() if action == "resend" else self._send_saved_copy()
            self.send({"answered": action})
            return
        with self._lock, self.hold_sync():
            try:
                if action not in ("tick", "plotly"):
                    self._failure = ""
                getattr(self, "_do_" + action.replace("-", "_"))(message.get("value"))
                self._paint_after(action)
            except JitvizError as error:
                self._show_failure(str(error))
            except Exception:  # shown here, since nobody opens the kernel's log
                self._show_failure("This is a bug in jitviz.\n" + traceback.format_exc())
        self.send({"answered": action})

    def _keep_saved(self, output: CellOutput) -> None:
        """Let a reloaded page, which no longer hears of updates to `output`, fetch it from here."""
        self._kept_output = output
        output.on_change = lambda: self.set_trait("_saved_copy", output.stamp)

    def _send_saved_copy(self) -> None:
        if output := self._kept_output:
            self.send({"savedCopy": {"data": output.bundle, "metadata": output.metadata}})

    def _front_end_hints(self) -> dict[str, Any]:
        return dict(self._repr_mimebundle_()[1])

    def _download(self, name: str, content: bytes, **more: object) -> None:
        self.send({"download": name, **more}, [content])

    def _show_failure(self, text: str) -> None:
        self._failure = text

    def _paint_after(self, action: str) -> None:
        self._paint()

    def _paint(self) -> None:
        raise NotImplementedError


class Snapshotted:
    """A widget is lost when its notebook is reopened, so a plain output follows it."""

    model_id: str
    _output: CellOutput

    def _ipython_display_(self) -> None:
        if not self._output.is_already_in_this_cell():
            self._display()

    def _display(self, unasked: bool = False) -> None:
        from IPython.display import display

        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}
        display(bundle, metadata=self._front_end_hints(), raw=True)
        self._output.show(self._snapshot(), unasked)

    def _front_end_hints(self) -> dict[str, Any]:
        """Colab draws an anywidget only if its output names the manager to use."""
        raise NotImplementedError

    def _snapshot(self) -> dict[str, str]:
        raise NotImplementedError
