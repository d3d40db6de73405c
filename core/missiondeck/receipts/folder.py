"""One-shot scans of a file, a directory or a stream that is expected to contain receipts."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from missiondeck.common.discovery import RECEIPT_SUFFIXES
from missiondeck.common.filesystem import (
    MAX_LOG_BYTES,
    STDIN_NAME,
    StrPath,
    open_regular_file,
    read_stream,
)
from missiondeck.common.findings import Finding
from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.receipts.index import ReceiptIndex

_SINGLE_LINE_OBJECT_PATTERN = re.compile(rb"^\{.*\}\r?$", re.MULTILINE)


def scan(path: StrPath, catalog: StrPath | None = None) -> ReceiptIndex:
    """Index the file or directory `path`. Unlike a project scan, warn of all unparseable files."""
    path = os.path.normpath(path)
    is_directory = os.path.isdir(path)
    if not is_directory:
        # Raise for a missing file, which `update` would ignore.
        os.close(open_regular_file(path)[0])
    root = path if is_directory else os.path.dirname(os.path.realpath(path))
    index = ReceiptIndex(root=root, catalog=catalog, ignore_unrelated=False)
    files = sorted(_iter_candidate_files(path)) if is_directory else [path]
    index.update(file.removeprefix(os.curdir + os.sep) for file in files)
    return index


def scan_stream(stream: BinaryIO, catalog: StrPath | None = None) -> ReceiptIndex:
    """Index `stream`, which contains one JSON document or JSON Lines."""
    content = read_stream(stream, MAX_LOG_BYTES)
    index = ReceiptIndex(root=os.curdir, catalog=catalog, ignore_unrelated=False)
    if _SINGLE_LINE_OBJECT_PATTERN.search(content) and not _is_single_document(content):
        index.set_jsonl_source(STDIN_NAME, content)
    else:
        index.set_json_source(STDIN_NAME, content)
    return index


def check_has_receipts(index: ReceiptIndex, source: str) -> list[Finding]:
    """Return an error if `index`, the scan of the one file or stream `source`, is empty."""
    if len(index) or index.has_bare_statuses():
        return []
    message = (
        "contains no receipt and no agent status; expected a document whose schema is "
        "pi.receipt_envelope.v1 or pi.agent_status.v1, so check the path and the producer's output"
    )
    return [Finding("receipt-none", "error", source, None, message)]


def _is_single_document(content: bytes) -> bool:
    try:
        parse_json_file(content)
    except JsonParseError:
        return False
    return True


def _iter_candidate_files(root: str) -> Iterator[str]:
    """Yield the JSON and JSONL files under `root`, without following symlinks to directories.

    A directory that cannot be listed is yielded too, so that the index reports it as unreadable.
    """
    directories = [root]
    for directory in directories:
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
                    elif entry.name.lower().endswith(RECEIPT_SUFFIXES):
                        yield entry.path
        except OSError:
            yield directory
