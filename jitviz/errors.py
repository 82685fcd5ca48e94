"""The one error that jitviz raises on purpose. Anything else is a bug and keeps its traceback."""


class JitvizError(Exception):
    """jitviz could not do the job. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: our own frames would only bury the message.
        return [f"JitvizError: {self}"]


class NeedsDownload(JitvizError):
    """Nothing was done, since the user has not agreed to a large download."""

    def __init__(self, what: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(what)
        self.names = names
        """Of the environments. Agreeing to these is not agreeing to others."""
        self.what = what

    def __str__(self) -> str:
        return f"{self.what} To agree, pass yes=True, or --yes on the command line."


class GateFailed(JitvizError, AssertionError):
    """`fail_on` was given, and there is such a finding. The message is the whole report."""
