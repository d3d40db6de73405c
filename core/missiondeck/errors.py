"""The base class of all errors that are shown to the user without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissiondeckError(Exception):
    """An expected failure. The message names the cause and the next step; `code` is stable."""

    code = "ERROR"


class IncompleteError(MissiondeckError):
    """An operation took effect and must not be repeated, but a later step failed."""

    code = "INCOMPLETE"

    def __init__(self, message: str, **result_fields: object) -> None:
        super().__init__(message)
        # The fields of the operation's JSON result that identify its effect.
        self.result_fields = result_fields


@contextmanager
def convert_to_incomplete(summary: str, next_step: str, **result_fields: object) -> Iterator[None]:
    """Wrap the steps after a commit. `summary` states what took effect and what did not."""
    try:
        yield
    except IncompleteError:
        raise
    except (MissiondeckError, OSError) as error:
        message = f"{summary}: {str(error).removesuffix('.')}. {next_step}"
        raise IncompleteError(message, **result_fields) from error
