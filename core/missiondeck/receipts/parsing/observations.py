"""Recognizing unwrapped documents that state a verdict. They take no part in trust."""

import re
from codecs import BOM_UTF8
from sys import intern

from missiondeck.common.strict_json import JsonParseError, parse_json
from missiondeck.receipts.records import VerdictObservation

_VERDICT_MARKER = b'"verdict"'
_MAX_FIELD_LENGTH = 200
# Verdicts are an open vocabulary, so every one is terminal except these.
_NON_TERMINAL_VERDICTS = frozenset(
    {"PENDING", "QUEUED", "STARTED", "RUNNING", "IN_PROGRESS", "CONTINUE", "CONTINUING", "WAITING"}
)


def has_verdict_marker(content: bytes) -> bool:
    return _VERDICT_MARKER in content and b'"schema"' in content


def build_observation(document: object, source: str, line: int) -> VerdictObservation | None:
    """Return the observation of `document`, if it has a `schema` and a terminal `verdict`."""
    match document:
        case {"schema": str(schema), "verdict": str(verdict)} if schema and verdict.strip():
            if re.sub(r"[ -]", "_", verdict.strip().upper()) not in _NON_TERMINAL_VERDICTS:
                schema, verdict = schema[:_MAX_FIELD_LENGTH], verdict[:_MAX_FIELD_LENGTH]
                return VerdictObservation(intern(schema), source, line, intern(verdict))
    return None


def parse_observation(content: bytes, source: str, line: int) -> VerdictObservation | None:
    """Return the observation of the document `content`. An unparseable document has none."""
    if not has_verdict_marker(content):
        return None
    try:
        document, _ = parse_json(content.removeprefix(BOM_UTF8))
    except JsonParseError:
        return None
    return build_observation(document, source, line)
