"""Incremental reading of receipt sources.

A JSONL source is split into blocks of whole lines. Size and mtime cannot rule out an edit to an
earlier byte, so every read hashes every block, but only changed blocks are parsed. An append or an
in-place edit therefore parses one block.

`ReceiptCopy.error` becomes part of `ReceiptProblem.reason`, which waivers sign. Do not reword it.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

from missiondeck.common.filesystem import (
    MAX_DOCUMENT_BYTES,
    MAX_LOG_BYTES,
    UnreadableFileError,
    format_size_limit_reason,
    open_regular_file,
)
from missiondeck.common.findings import Finding, Severity
from missiondeck.receipts.generated import get_expected_receipt_id
from missiondeck.receipts.parsing.documents import DocumentParser, has_receipt_marker, is_utf16
from missiondeck.receipts.parsing.observations import has_verdict_marker, parse_observation
from missiondeck.receipts.records import ReceiptCopy, VerdictObservation

BLOCK_SIZE = 64 * 1024
_ENCODING_PROBE_SIZE = 64


class SourceBlock(NamedTuple):
    """The parse result of a `.json` file, or of consecutive JSONL lines."""

    copies: tuple[ReceiptCopy, ...] = ()
    bare_statuses: tuple[ReceiptCopy, ...] = ()
    findings: tuple[Finding, ...] = ()
    has_marker: bool = True
    identity: tuple[int, int, int] | None = None  # Offset, first line, checksum.
    line_count: int = 0
    observations: tuple[VerdictObservation, ...] = ()
    # The same with a SHA-256, which also identifies a block that another process parsed.
    stable_identity: tuple[int, int, bytes] | None = None


SourceBlocks = tuple[SourceBlock, ...]


class ReadOptions(NamedTuple):
    ignore_unrelated: bool  # Skip a file that has no receipt marker.
    with_observations: bool  # Still parse such a file for its observations.


def read_file_blocks(
    path: str, previous_blocks: SourceBlocks, options: ReadOptions, root: str | None
) -> SourceBlocks:
    """Read the file `path`, reusing those `previous_blocks` that have not changed.

    A symlink that leaves `root` is rejected.
    """
    # Fast path: opening with O_NOFOLLOW proves that `path` is not a symlink.
    with suppress(UnreadableFileError):
        return _read_file(path, previous_blocks, options, follow_symlinks=False)
    try:
        blocks = _read_file(path, previous_blocks, options, follow_symlinks=True)
    except UnreadableFileError as error:
        if error.is_missing:
            return ()
        # A FIFO or a directory holds no receipt, but an unreadable regular file may.
        is_unrelated = options.ignore_unrelated and not os.path.isfile(path)
        return _build_unreadable_blocks(path, error.reason, "notice" if is_unrelated else "warning")
    first_copy = next(
        (copy for block in blocks for copy in block.copies + block.bare_statuses), None
    )
    if first_copy and (reason := find_symlink_error(path, root)):
        return _build_rejected_blocks(path, reason, first_copy.goal_hash)
    if any(block.observations for block in blocks) and find_symlink_error(path, root):
        return ()
    return blocks


def find_symlink_error(path: str, root: str | None) -> str | None:
    """Return an error message if `path` resolves to a file outside `root`, otherwise None."""
    if root and not Path(path).resolve().is_relative_to(Path(root).resolve()):
        return f"is a link that leads outside {root}; copy it here"
    return None


def read_json_blocks(source: str, content: bytes) -> SourceBlocks:
    parser = DocumentParser(source)
    parser.parse_document(content)
    if parser.copies or parser.bare_statuses or parser.findings:
        return (_build_block(parser),)
    return _build_observation_blocks(parser.observations)


def read_jsonl_blocks(
    source: str, file: BinaryIO, previous_blocks: Sequence[SourceBlock]
) -> SourceBlocks:
    """Parse `file` block by block, reusing those `previous_blocks` that have not changed."""
    blocks_by_identity = {block.identity: block for block in previous_blocks}
    blocks_by_stable_identity = {block.stable_identity: block for block in previous_blocks}
    blocks = []
    offset, first_line = 0, 1
    for content in _iter_line_chunks(file):
        # `hash` is SipHash with a per-process secret key, and is three times as fast as SHA-256.
        identity = (offset, first_line, hash(content))
        block = blocks_by_identity.get(identity)
        if block is None:
            stable_identity = (offset, first_line, sha256(content).digest())
            block = blocks_by_stable_identity.get(stable_identity) or _parse_line_block(
                source, content, offset, first_line
            )
            block = block._replace(identity=identity, stable_identity=stable_identity)
        blocks.append(block)
        offset, first_line = offset + len(content), first_line + block.line_count
    return tuple(blocks)


def read_byte_range(path: str, offset: int, size: int) -> bytes:
    descriptor, _ = open_regular_file(path)
    try:
        return os.pread(descriptor, size, offset)
    except OSError as error:
        raise UnreadableFileError(path, f"cannot be read: {error.strerror}") from error
    finally:
        os.close(descriptor)


def _parse_line_block(source: str, content: bytes, offset: int, first_line: int) -> SourceBlock:
    parser = DocumentParser(source)
    parser.parse_lines(content, offset, first_line)
    return _build_block(parser)._replace(
        has_marker=has_receipt_marker(content), line_count=content.count(b"\n")
    )


def _read_file(
    path: str, previous_blocks: SourceBlocks, options: ReadOptions, *, follow_symlinks: bool
) -> SourceBlocks:
    descriptor, status = open_regular_file(path, follow_symlinks=follow_symlinks)
    try:
        return _read_descriptor(path, descriptor, status.st_size, previous_blocks, options)
    except OSError as error:
        return _build_unreadable_blocks(path, f"cannot be read: {error.strerror}")
    finally:
        os.close(descriptor)


def _read_descriptor(
    path: str, descriptor: int, size: int, previous_blocks: SourceBlocks, options: ReadOptions
) -> SourceBlocks:
    ignore_unrelated, with_observations = options
    is_jsonl = path.lower().endswith(".jsonl")
    max_bytes = MAX_LOG_BYTES if is_jsonl else MAX_DOCUMENT_BYTES
    if size > max_bytes:
        head_and_tail = (
            os.pread(descriptor, BLOCK_SIZE, start) for start in (0, size - BLOCK_SIZE)
        )
        reason = f"{format_size_limit_reason(max_bytes)}, and was not read; split it"
        if any(map(has_receipt_marker, head_and_tail)):
            return _build_rejected_blocks(path, reason)
        return () if ignore_unrelated else _build_unreadable_blocks(path, reason)
    # Parse a UTF-16 log as one document, to report one error and not one per line.
    if not is_jsonl or is_utf16(os.pread(descriptor, _ENCODING_PROBE_SIZE, 0)):
        content = os.read(descriptor, size)
        if ignore_unrelated and (expected_id := get_expected_receipt_id(path)):
            return _read_generated_file(path, content, expected_id)
        if ignore_unrelated and not has_receipt_marker(content):
            observation = parse_observation(content, path, 1) if with_observations else None
            return _build_observation_blocks([observation])
        return read_json_blocks(path, content)
    with open(descriptor, "rb", closefd=False) as file:
        if (
            not ignore_unrelated
            or any(block.has_marker for block in previous_blocks)
            or any(map(has_receipt_marker, _iter_line_chunks(file)))
        ):
            blocks = read_jsonl_blocks(path, file, previous_blocks)
            if not ignore_unrelated or any(block.has_marker for block in blocks):
                return blocks
        observations = _iter_line_observations(path, file) if with_observations else ()
        return _build_observation_blocks(observations)


def _iter_line_observations(path: str, file: BinaryIO) -> Iterator[VerdictObservation | None]:
    first_line = 1
    for content in _iter_line_chunks(file):
        if has_verdict_marker(content):
            for line_number, line in enumerate(content.split(b"\n"), first_line):
                yield parse_observation(line, path, line_number)
        first_line += content.count(b"\n")


def _build_observation_blocks(candidates: Iterable[VerdictObservation | None]) -> SourceBlocks:
    observations = tuple(filter(None, candidates))
    return (SourceBlock(has_marker=False, observations=observations),) if observations else ()


def _read_generated_file(path: str, content: bytes, expected_id: str) -> SourceBlocks:
    """Read the file of a generated receipt.

    Any content counts as a copy of `expected_id`, so that an edit is always detected.
    """
    blocks = read_json_blocks(path, content)
    copy = next((copy for block in blocks for copy in block.copies), None)
    if copy and copy.id == expected_id:
        return blocks
    error = (copy and copy.error) or "its file holds something else"
    invalid_copy = ReceiptCopy(
        0, path, 1, 0, len(content), sha256(content).digest(), expected_id, error=error
    )
    return (SourceBlock(copies=(invalid_copy,)),)


def _iter_line_chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while content := file.read(BLOCK_SIZE) + file.readline():
        yield content
        if not content.endswith(b"\n"):
            return  # Bytes appended from here on continue this line.


def _build_block(parser: DocumentParser) -> SourceBlock:
    return SourceBlock(
        tuple(parser.copies),
        tuple(parser.bare_statuses),
        tuple(parser.findings),
        observations=tuple(parser.observations),
    )


def _build_rejected_blocks(path: str, reason: str, goal_hash: str | None = None) -> SourceBlocks:
    """Represent a rejected receipt file as one invalid receipt, so that it fails checks."""
    copy = ReceiptCopy(
        0, path, 1, 0, 0, sha256().digest(), goal_hash=goal_hash, error=f"the file {reason}"
    )
    return (SourceBlock(copies=(copy,)),)


def _build_unreadable_blocks(
    path: str, reason: str, severity: Severity = "warning"
) -> SourceBlocks:
    finding = Finding("receipt-unreadable", severity, path, None, f"the file {reason}")
    return (SourceBlock(findings=(finding,)),)
