"""Recognizing receipts among other JSON documents, and validating each one in isolation.

`ReceiptCopy.error` becomes part of `ReceiptProblem.reason`, which waivers sign. Do not reword it.
"""

import re
from codecs import BOM_UTF8
from hashlib import sha256
from sys import intern
from typing import Any

from missiondeck.common.findings import Finding
from missiondeck.common.strict_json import JsonParseError, get_nested_string, parse_json
from missiondeck.common.timestamps import parse_rfc3339_seconds
from missiondeck.receipts.parsing.observations import build_observation
from missiondeck.receipts.records import (
    FAILING_VERDICTS,
    HASH_PREFIX,
    STATUS_SCHEMA,
    ParentRefTuple,
    ReceiptCopy,
    StatusSummary,
    VerdictObservation,
)
from missiondeck.receipts.status.summary import summarize_status

# Importing pydantic takes longer than scanning a typical project that has no receipts.
lazy from missiondeck.receipts.envelope import find_envelope_errors
lazy from missiondeck.receipts.status.schema import find_status_errors

_ENVELOPE_PREFIX = "pi.receipt_envelope."
_RECEIPT_MARKERS = (_ENVELOPE_PREFIX.encode(), b"payload_schema", b"pi.agent_status.")
_CR = ord("\r")
_UTF16_PATTERN = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[\t-~]\0){4}")
_GOAL_HASH_PATTERN = re.compile(rb'"goal_hash"\s{0,9}:\s{0,9}"(sha256:[0-9a-f]{64})"')

# The `line`, `offset`, `size` and `digests` fields of a `ReceiptCopy`.
type _StoredSpan = tuple[int, int, int, bytes]


def has_receipt_marker(content: bytes) -> bool:
    """Return whether `content` mentions a receipt or agent status schema, in UTF-8 or UTF-16."""
    return any(map(_strip_nul_bytes(content).__contains__, _RECEIPT_MARKERS))


def is_utf16(content: bytes) -> bool:
    """Return whether `content` starts with a UTF-16 BOM or with UTF-16 encoded ASCII."""
    return _UTF16_PATTERN.match(content) is not None


def _strip_nul_bytes(content: bytes) -> bytes:
    """Remove NUL bytes, which makes the ASCII parts of UTF-16 `content` searchable."""
    return content.replace(b"\0", b"")


def is_receipt(document: object) -> bool:
    """Return whether `document` claims to be an envelope. It may still be invalid."""
    if not isinstance(document, dict):
        return False
    if "receipt_id" in document and "payload_schema" in document:
        return True
    schema = document.get("schema")
    return isinstance(schema, str) and schema.startswith(_ENVELOPE_PREFIX)


class DocumentParser:
    """Accumulates the receipts, bare statuses and warnings from part of one source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.copies: list[ReceiptCopy] = []
        self.bare_statuses: list[ReceiptCopy] = []
        self.observations: list[VerdictObservation] = []
        self.findings: list[Finding] = []

    def parse_document(self, content: bytes) -> None:
        """Parse the whole `content` of a `.json` file."""
        self._parse_entries(
            [(content.removeprefix(BOM_UTF8), (1, 0, len(content), sha256(content).digest()))]
        )

    def parse_lines(self, content: bytes, offset: int, first_line: int) -> None:
        """Parse JSONL lines that start at `offset`. Only the last line of a file may lack an LF."""
        if offset == 0 and content.startswith(BOM_UTF8):
            content, offset = content[len(BOM_UTF8) :], len(BOM_UTF8)
        *lines, unterminated_line = content.split(b"\n")
        entries = []
        for line_number, line in enumerate(lines, first_line):
            if line and not line.isspace():
                body, terminator = (line[:-1], b"\r\n") if line[-1] == _CR else (line, b"\n")
                hasher = sha256(body)
                body_digest = hasher.digest()
                hasher.update(terminator)
                entries.append(
                    (body, (line_number, offset, len(body), body_digest + hasher.digest()))
                )
            offset += len(line) + 1
        self._parse_entries(entries)
        if unterminated_line.strip():
            span = (
                first_line + len(lines),
                offset,
                len(unterminated_line),
                sha256(unterminated_line).digest(),
            )
            self._parse_entries([(unterminated_line, span)], is_terminated=False)

    def _parse_entries(
        self, entries: list[tuple[bytes, _StoredSpan]], *, is_terminated: bool = True
    ) -> None:
        # Running each stage over the whole batch is faster than one document at a time.
        receipts = []
        for content, span in entries:
            try:
                document, violation = parse_json(content)
            except JsonParseError as error:
                self._add_unparseable(content, span, error, is_terminated)
                continue
            if is_receipt(document):
                receipts.append((document, violation, span))
            else:
                self._add_non_receipt(document, violation, span)
        if receipts:
            errors = [
                violation or find_envelope_errors(document) for document, violation, _ in receipts
            ]
            self.copies += [
                self._build_invalid_copy(document, schema_error, span)
                if schema_error
                else self._build_valid_copy(document, span)
                for (document, _, span), schema_error in zip(receipts, errors, strict=True)
            ]

    def _add_non_receipt(self, document: Any, violation: str | None, span: _StoredSpan) -> None:
        if get_nested_string(document, "schema") == STATUS_SCHEMA:
            status = self._parse_status(document, violation, span[0])
            goal_hash = get_nested_string(document, "goal_hash")
            bare_status = ReceiptCopy(
                0, self.source, *span, payload_schema=STATUS_SCHEMA, goal_hash=goal_hash
            )
            self.bare_statuses.append(bare_status._replace(status=status))
        elif isinstance(document, list) and any(map(is_receipt, document)):
            message = "receipts in an array are not read; store each in its own file or JSONL line"
            self._add_warning("receipt-array", span[0], message)
        elif observation := build_observation(document, self.source, span[0]):
            self.observations.append(observation)

    def _add_unparseable(
        self, content: bytes, span: _StoredSpan, error: JsonParseError, is_terminated: bool
    ) -> None:
        if is_utf16(content):
            content = _strip_nul_bytes(content)
            error = JsonParseError("is UTF-16; save it as UTF-8")
        line = span[0] + error.line - 1
        if not is_terminated:
            message = f"the last line {error}; it may still be being written"
            self._add_warning("receipt-unfinished-line", line, message)
        elif _ENVELOPE_PREFIX.encode() in content:
            # Recover the goal, so that corrupting a receipt does not remove it from a review.
            goal_hash = match[1].decode() if (match := _GOAL_HASH_PATTERN.search(content)) else None
            self.copies.append(
                ReceiptCopy(
                    0, self.source, line, *span[1:], goal_hash=goal_hash, error=f"it {error}"
                )
            )
        else:
            self._add_warning("receipt-unparseable", line, f"the document {error}")

    def _build_valid_copy(self, document: dict[str, Any], span: _StoredSpan) -> ReceiptCopy:
        goal_hash, payload = document.get("goal_hash"), document["payload"]
        if goal_hash and payload.get("goal_hash") not in (None, goal_hash):
            message = "the payload's goal_hash differs from the envelope's; correct one of them"
            self._add_warning("receipt-payload-goal", span[0], message)
        status = None
        if document["payload_schema"] == STATUS_SCHEMA:
            status = self._parse_status(payload, None, span[0])
        verdict = payload.get("verdict")
        # Interning saves memory: producers, schemas and parent ids repeat across receipts.
        return ReceiptCopy(
            parse_rfc3339_seconds(document["emitted_at"]),
            self.source,
            *span,
            intern(document["receipt_id"]),
            intern(document["producer"]),
            intern(document["payload_schema"]),
            goal_hash and intern(goal_hash),
            tuple(map(_parse_parent_ref, document.get("parent_refs", ()))),
            document.get("triage_code"),
            status,
            None,
            verdict if verdict in FAILING_VERDICTS else None,
        )

    def _build_invalid_copy(
        self, document: dict[str, Any], error: str, span: _StoredSpan
    ) -> ReceiptCopy:
        try:
            emitted_at = parse_rfc3339_seconds(get_nested_string(document, "emitted_at") or "")
        except ValueError:
            emitted_at = 0
        return ReceiptCopy(
            emitted_at,
            self.source,
            *span,
            get_nested_string(document, "receipt_id"),
            get_nested_string(document, "producer") or "",
            get_nested_string(document, "payload_schema") or "",
            get_nested_string(document, "goal_hash"),
            error=error,
        )

    def _parse_status(
        self, status: dict[str, Any], violation: str | None, line: int
    ) -> StatusSummary:
        if error := violation or find_status_errors(status):
            self._add_warning(
                "agent-status", line, f"the agent status violates its schema: {error}"
            )
        return summarize_status(status, error)

    def _add_warning(self, rule: str, line: int, message: str) -> None:
        self.findings.append(Finding(rule, "warning", self.source, line, message))


def _parse_parent_ref(ref: dict[str, Any]) -> ParentRefTuple:
    digest = ref.get("digest")
    return (
        intern(ref["receipt_id"]),
        intern(ref["expected_schema"]),
        intern(ref["expected_producer"]),
        digest and bytes.fromhex(digest[len(HASH_PREFIX) :]),
    )
