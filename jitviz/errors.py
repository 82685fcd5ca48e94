"""The one error that jitviz raises on purpose. Anything else is a bug and keeps its traceback."""


class JitvizError(Exception):
    """jitviz could not do the job. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: our own frames would only bury the message.
        return [f"JitvizError: {self}"]
