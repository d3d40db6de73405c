"""Copies of saved `needs_human` receipts, kept outside the project until a Mission stores them.

This package cannot write to a Mission's store. The spool covers the interval in which deleting the
receipt's file would otherwise remove the question.
"""

import json
from collections.abc import Container
from hashlib import sha256
from pathlib import Path

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import UnreadableFileError, read_bytes, write_atomically
from missiondeck.receipts.parsing.documents import DocumentParser
from missiondeck.receipts.records import HASH_PREFIX, ReceiptCopy


def parse_question_receipt(receipt: bytes) -> ReceiptCopy | None:
    """Return the parsed `receipt` if it is a valid `needs_human` under a goal, else None."""
    parser = DocumentParser("")
    parser.parse_document(receipt)
    return next((copy for copy in parser.copies if copy.goal_hash and copy.question_origin), None)


def spool_question(receipt: bytes) -> None:
    """Store a copy of `receipt`, if it is a `needs_human` under a goal."""
    if (copy := parse_question_receipt(receipt)) and copy.goal_hash:
        directory = _get_spool_directory(copy.goal_hash)
        for path in (get_data_directory(), directory.parent, directory):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        line = receipt.strip()
        if b"\n" in line:
            line = json.dumps(json.loads(line)).encode()
        write_atomically(directory / f"{sha256(line).hexdigest()}.jsonl", line + b"\n", 0o600)


def read_spooled_questions(goal_hash: str) -> dict[Path, bytes]:
    """Return the JSONL line of each receipt that is spooled under `goal_hash`, by its path."""
    lines = {}
    for path in sorted(_get_spool_directory(goal_hash).glob("*.jsonl")):
        try:
            lines[path] = read_bytes(path)
        except UnreadableFileError as error:
            if not error.is_missing:  # Another process has just stored that question.
                raise
    return lines


def remove_spooled_questions(goal_hash: str, origins: Container[str | None]) -> None:
    """Remove the receipts under `goal_hash` whose `question_origin` is in `origins`."""
    for path, line in read_spooled_questions(goal_hash).items():
        if (copy := parse_question_receipt(line)) and copy.question_origin in origins:
            path.unlink(missing_ok=True)


def get_spool_root() -> Path:
    return get_data_directory() / "questions"


def _get_spool_directory(goal_hash: str) -> Path:
    return get_spool_root() / goal_hash.removeprefix(HASH_PREFIX)
