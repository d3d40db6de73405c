"""Tolerant extraction of text from an agent status, which may violate its schema."""

import json
import re
import sys
from hashlib import sha256
from typing import Any

from missiondeck.common.strict_json import get_nested_string
from missiondeck.receipts.records import ParentRefTuple, StatusQuestion, StatusSummary
from missiondeck.text import format_excerpt

_MAX_SUMMARY_LENGTH = 200
_MAX_QUESTION_LENGTH = 10_000
# A proof may also be prose or a URL. A path has no whitespace, and has a slash or an extension.
_PATH_PATTERN = re.compile(r"[^\s:\0]{1,1000}")
_SLASH_OR_EXTENSION_PATTERN = re.compile(r"/|\.[A-Za-z]\w*\Z")
_DIGEST_PATTERN = re.compile(r"sha256:([0-9a-f]{64})")
_PRIORITY_KEYS = (
    *("state", "goal", "needs_human", "failure", "answer", "plain_answer"),
    *("verified", "proof", "not_done", "blocked", "changed"),
)
# An object with exactly one of these key pairs is formatted as `first → second`.
_ARROW_KEY_PAIRS = (("command", "result"), ("item", "next_command"))


def summarize_status(status: dict[str, Any], error: str | None = None) -> StatusSummary:
    """Summarize `status`. `error` describes how it violates its schema, if it does."""
    state = sys.intern(format_excerpt(get_nested_string(status, "state") or "unknown"))
    if state == "done":
        return StatusSummary(state, "", None, _extract_proof_paths(status.get("proof")), error)
    if state == "failed":
        cause = get_nested_string(status, "failure", "triage", "cause")
        code = get_nested_string(status, "failure", "triage", "code")
        return StatusSummary(state, _format_summary(status, cause), code, (), error)
    if state == "needs_human":
        summary = _format_summary(status, get_nested_string(status, "needs_human", "action"))
        return StatusSummary(state, summary, None, (), error, _extract_question(status))
    summary = _format_summary(status, _find_next_step(status, state))
    return StatusSummary(state, summary, None, (), error, None, _extract_refs(status.get(state)))


def _extract_refs(request: object) -> tuple[ParentRefTuple, ...]:
    """Return the well-formed `parent_refs` of `request`. The schema check reports the others."""
    items = request.get("parent_refs") if isinstance(request, dict) else None
    refs = map(_parse_ref, items if isinstance(items, list) else ())
    return tuple(dict.fromkeys(filter(None, refs)))


def _parse_ref(ref: Any) -> ParentRefTuple | None:
    match ref:
        case {
            "receipt_id": str(receipt_id),
            "expected_schema": str(schema),
            "expected_producer": str(producer),
        } if receipt_id:
            if (digest := ref.get("digest")) is None:
                return receipt_id, schema, producer, None
            if isinstance(digest, str) and (match := _DIGEST_PATTERN.fullmatch(digest)):
                return receipt_id, schema, producer, bytes.fromhex(match[1])
    return None


def _extract_question(status: dict[str, Any]) -> StatusQuestion:
    action, reason, goal = (
        _normalize_question_text(get_nested_string(status, *path))
        for path in (("needs_human", "action"), ("needs_human", "reason"), ("goal",))
    )
    digest = sha256(json.dumps(status, sort_keys=True).encode()).hexdigest()
    return StatusQuestion(action or goal or "no reason given", reason, digest)


def _normalize_question_text(text: str | None) -> str | None:
    """Return `text` as valid Unicode of bounded length, or None if it is blank."""
    text = (text or "").strip()
    if len(text) > _MAX_QUESTION_LENGTH:
        text = f"{text[:_MAX_QUESTION_LENGTH]}… ({len(text):,} characters in the receipt)"
    return text.encode(errors="replace").decode() or None


def _find_next_step(status: dict[str, Any], state: str) -> str | None:
    match status.get("not_done"), status.get(state):
        case [{"item": str(item)}, *_], _:
            return item
        case _, {"question": str(text)} | {"task": str(text)} | {"queries": [str(text), *_]}:
            return text
    return None


def _format_summary(status: dict[str, Any], detail: str | None) -> str:
    return format_excerpt(
        detail or get_nested_string(status, "goal") or "no reason given", _MAX_SUMMARY_LENGTH
    )


def _extract_proof_paths(proof: object) -> tuple[str, ...]:
    return tuple(
        item
        for item in (proof if isinstance(proof, list) else ())
        if isinstance(item, str)
        and _PATH_PATTERN.fullmatch(item)
        and _SLASH_OR_EXTENSION_PATTERN.search(item)
    )


def format_status_sections(status: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Return a `(label, lines)` pair for each non-empty key of `status`, most important first."""
    keys = [key for key in _PRIORITY_KEYS if key in status]
    keys += (key for key in status if key not in _PRIORITY_KEYS and key != "schema")
    non_empty_keys = (key for key in keys if status[key] not in (None, "", []))
    return [(key.replace("_", " "), _format_lines(status[key])) for key in non_empty_keys]


def _format_lines(value: object) -> list[str]:
    if isinstance(value, dict):
        members = [(key, item) for key, item in value.items() if item is not None]
        return [
            text
            for key, item in members
            for text in (
                _format_lines(item) if isinstance(item, dict) else [f"{key}: {_format_value(item)}"]
            )
        ]
    return list(map(_format_value, value)) if isinstance(value, list) else [_format_value(value)]


def _format_value(value: object) -> str:
    for first, second in _ARROW_KEY_PAIRS:
        if isinstance(value, dict) and value.keys() == {first, second}:
            return f"{_format_value(value[first])} → {_format_value(value[second])}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
