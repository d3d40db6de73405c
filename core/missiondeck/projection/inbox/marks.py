"""The user's snoozes, dismissals and visit times. Unlike the cache, they cannot be rebuilt."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import lock_directory
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.projection.inbox.protection import (
    add_successor_signature,
    is_mark_authorized,
    sign_mark,
)
from missiondeck.projection.rows import InboxRow
lazy from missiondeck.crypto.keys import PrivateKey, PublicKey

_FORMAT = JsonFormat("Delete it to start again with no snoozes.")
_MAX_ENTRIES = 5_000


class HiddenMark(NamedTuple):
    """Stored as the array `[version, expires_at]`."""

    version: str
    expires_at: float | None  # None for a dismissal.


class InboxMarks:
    """One file for all projects, so that a row stays hidden in every scope that contains it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hidden: dict[str, HiddenMark] = {}  # By row key.
        self.signatures: dict[str, str] = {}  # The owner's signatures on marks, by row key.
        self.visits: dict[str, float] = {}  # The end of the last visit, by scope key.

    def load_file(self) -> None:
        """Read the marks, or raise `MissiondeckError` if the file is damaged or too new."""
        if (fields := _FORMAT.read(self.path)) is None:
            self.hidden, self.signatures, self.visits = {}, {}, {}
            return
        hidden, visits = fields.get("hidden"), fields.get("visits")
        if not (isinstance(hidden, dict) and all(map(_is_hidden_mark, hidden.values()))):
            reason = "'hidden' is not an object of [version, time] pairs"
            raise _FORMAT.build_damage_error(self.path, reason)
        if not (isinstance(visits, dict) and all(map(_is_unix_time, visits.values()))):
            raise _FORMAT.build_damage_error(self.path, "'visits' is not an object of times")
        signatures = fields.get("signatures", {})
        if not (isinstance(signatures, dict) and set(map(type, signatures.values())) <= {str}):
            raise _FORMAT.build_damage_error(self.path, "'signatures' is not an object of strings")
        self.signatures = signatures
        self.hidden = {key: HiddenMark(*mark) for key, mark in hidden.items()}
        self.visits = visits

    def is_hidden(self, row: InboxRow, now: float) -> bool:
        if (mark := self.hidden.get(row.key)) is None:
            return False
        return (
            mark.version == row.version
            and (mark.expires_at is None or now < mark.expires_at)
            and is_mark_authorized(row, mark.expires_at, self.signatures.get(row.key, ""))
        )

    def hide_row(
        self, row: InboxRow, expires_at: float | None, key: PrivateKey | None = None
    ) -> None:
        """Raise `ProtectedRowError` unless `row.hide_policy` allows the holder of `key`."""
        signature = sign_mark(row, expires_at, key)
        with self._edit_file():
            if signature:
                self.signatures[row.key] = signature
            self.hidden.pop(row.key, None)  # Reinsert it last: the oldest entries are evicted.
            self.hidden[row.key] = HiddenMark(row.version, expires_at)

    def restore_rows(self, row_keys: Iterable[str]) -> None:
        with self._edit_file():
            for key in row_keys:
                self.hidden.pop(key, None)

    def sign_with_successor(self, retired_key: PublicKey, key: PrivateKey) -> None:
        """Sign with `key` each mark that `retired_key` signed, so that it outlives a rotation.

        The caller must hold the lock on the file's directory, as a rotation does.
        """
        with self._rewrite_file():
            for row_key, mark in self.hidden.items():
                if signatures := self.signatures.get(row_key):
                    self.signatures[row_key] = add_successor_signature(
                        (row_key, *mark), signatures, retired_key, key
                    )

    def record_visit(self, scope_key: str) -> None:
        with self._edit_file():
            self.visits.pop(scope_key, None)
            self.visits[scope_key] = time.time()

    @contextmanager
    def _edit_file(self) -> Iterator[None]:
        """Read, modify and write under a lock, so that no other process's update is lost."""
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock_directory(self.path.parent), self._rewrite_file():
            yield

    @contextmanager
    def _rewrite_file(self) -> Iterator[None]:
        self.load_file()
        yield
        hidden = dict(list(self.hidden.items())[-_MAX_ENTRIES:])
        fields: dict[str, object] = {
            "hidden": hidden,
            "visits": dict(list(self.visits.items())[-_MAX_ENTRIES:]),
        }
        if signatures := {key: self.signatures[key] for key in hidden if key in self.signatures}:
            fields["signatures"] = signatures
        _FORMAT.write(self.path, fields)


def get_marks_path() -> Path:
    return get_data_directory() / "inbox.json"


def _is_hidden_mark(value: object) -> bool:
    match value:
        case [str(), expires_at]:
            return expires_at is None or _is_unix_time(expires_at)
    return False


def _is_unix_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
