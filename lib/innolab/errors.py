"""The errors that a user is meant to read."""


class LabError(Exception):
    """A failure whose message names the cause and the remedy. It is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [f"LabError: {self}"]


class TrialFailed(LabError):
    """The server or the driver broke down under load. The trial is recorded as failed and the run goes on."""
