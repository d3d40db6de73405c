"""The import of the Agent Client Protocol library."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel


@contextmanager
def _defer_model_builds() -> Iterator[None]:
    """Build validators on first use. Building all of them costs 0.4 s and 20 MB at import."""
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


with _defer_model_builds():
    from acp import PROTOCOL_VERSION, WIRE_VALIDATION_CONTEXT, RequestError, schema
    from acp.connection import Connection

__all__ = ["PROTOCOL_VERSION", "Connection", "RequestError", "parse_message", "schema"]


def parse_message[Model: BaseModel](model: type[Model], value: object) -> Model:
    """Validate `value` as a receiver must: invalid optional fields and list items are dropped."""
    return model.model_validate(value, context=WIRE_VALIDATION_CONTEXT)
