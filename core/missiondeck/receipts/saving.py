"""Writing a new receipt to disk without overwriting an existing one."""

import fcntl
import os
from codecs import BOM_UTF8

from missiondeck.common.discovery import RECEIPT_SUFFIXES
from missiondeck.common.filesystem import MAX_LOG_BYTES, MEGABYTE, sync_file, write_atomically
from missiondeck.receipts.emit import EmitError
from missiondeck.receipts.parsing.blocks import BLOCK_SIZE
from missiondeck.receipts.parsing.documents import has_receipt_marker, is_utf16
from missiondeck.receipts.spool import spool_question


def save(path: str, receipt: bytes) -> None:
    """Append `receipt` to the `.jsonl` log `path`, or write it to the new `.json` file `path`.

    A `needs_human` status is also spooled, so that deleting `path` does not remove the question.
    """
    if not path.lower().endswith(RECEIPT_SUFFIXES):
        raise EmitError(f"{path} would never be scanned. Use a name that ends in .json or .jsonl.")
    is_log = path.lower().endswith(".jsonl")
    if os.path.lexists(path) and (not is_log or not os.path.isfile(path)):
        raise EmitError(f"{path} exists. Specify a new .json file or a .jsonl log.")
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    if is_log:
        _append_line(path, receipt + b"\n")
    else:
        write_atomically(path, receipt)
    spool_question(receipt)


def _append_line(path: str, line: bytes) -> None:
    with open(path, "a+b", buffering=0) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        size = log.seek(0, os.SEEK_END)
        first_block = os.pread(log.fileno(), BLOCK_SIZE, 0).removeprefix(BOM_UTF8).strip()
        if first_block and (is_utf16(first_block) or not has_receipt_marker(first_block)):
            raise EmitError(f"{path} is not a UTF-8 log of receipts. Specify another file.")
        if size and os.pread(log.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line
        if size + len(line) > MAX_LOG_BYTES:
            raise EmitError(
                f"{path} would exceed the limit of {MAX_LOG_BYTES // MEGABYTE} MB. Start a new log."
            )
        try:
            while line:
                line = line[log.write(line) :]
            sync_file(log.fileno())
        except OSError as error:
            # A partial line would become an invalid receipt at the next append.
            log.truncate(size)
            raise EmitError(f"{path}: {error.strerror}. The receipt was not saved.") from error
