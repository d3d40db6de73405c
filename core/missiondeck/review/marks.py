"""The owner's viewed marks and unsent comments, stored outside the workspace.

Any process can write the file. An entry is therefore *confirmed* only if the pinned owner key
signed it, or if this process made it for the owner and recorded it in `SessionMarks`.
"""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import lock_directory
from missiondeck.common.validation import format_validation_error
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.crypto.canonical_json import CanonicalJsonError, canonicalize_json
from missiondeck.crypto.keys import PrivateKey, PublicKey, decode_base64url, encode_base64url
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.workspace import Workspace
from missiondeck.review.changes.model import ChangedFile

type ViewedState = Literal["unviewed", "unconfirmed", "viewed"]
type ChangeKey = tuple[str, str, str | None, str]


def _migrate_to_entries(fields: dict[str, Any]) -> None:
    """Format 1 has `[name, hash]` pairs and notes by name. They become unsigned entries."""
    viewed, notes = fields.pop("viewed", []), fields.pop("notes", {})
    fields["viewed"] = [{"entry": {"path": name, "hash": digest}} for name, digest in viewed]
    fields["comments"] = [{"entry": {"path": name, "text": text}} for name, text in notes.items()]


_MARKS_FORMAT = JsonFormat("Move it aside to start with no marks or notes.", [_migrate_to_entries])


class _Entry(BaseModel):
    """Field names are stored and signed. A new field needs a default, which is not signed."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    path: str
    origin: str = ""
    # The hash of the content that the entry is about; empty for a deleted file.
    hash: str = ""


class ViewedMark(_Entry):
    mode: str | None = None
    # The hash, mode and path of the base version, so that a new base clears the mark.
    base: str = ""

    @classmethod
    def from_file(cls, file: ChangedFile) -> ViewedMark:
        path, content_hash, mode, base = get_change_key(file)
        return cls(path=path, origin=file.origin, hash=content_hash, mode=mode, base=base)

    @property
    def change_key(self) -> ChangeKey:
        return self.path, self.hash, self.mode, self.base


class Comment(_Entry):
    """A comment on the lines `first_line` to `last_line`, or on the whole file if they are 0."""

    text: str
    first_line: int = Field(default=0, ge=0, lt=10**9)
    last_line: int = Field(default=0, ge=0, lt=10**9)
    # Whether the lines are ones that the change removes.
    is_removed: bool = False
    quote: tuple[str, ...] = ()


class _Signed[Entry: _Entry](BaseModel):
    entry: Entry
    signature: str = ""
    # By the key before the last rotation, which is still pinned if that was interrupted.
    previous_signature: str = ""


class _MarksFile(BaseModel):
    viewed: list[_Signed[ViewedMark]] = []
    comments: list[_Signed[Comment]] = []


class SessionMarks:
    """The entries that the owner made in this process. They count before they are signed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, set[_Entry]] = {}
        self._unsigned: dict[str, tuple[MissionSource, Mission]] = {}

    def add_entry(self, source: MissionSource, mission: Mission, entry: _Entry) -> None:
        with self._lock:
            self._entries.setdefault(mission.id, set()).add(entry)
            self._unsigned[mission.id] = source, mission

    def has_entry(self, mission_id: str, entry: _Entry) -> bool:
        return entry in self._entries.get(mission_id, ())

    def has_unsigned_entries(self, mission_id: str) -> bool:
        return mission_id in self._unsigned

    def sign_entries(self, key: PrivateKey) -> None:
        """Sign this process's entries in each Mission whose pinned key is `key`."""
        with self._lock:
            for source, mission in list(self._unsigned.values()):
                if _get_pinned_key(source) == key.public_key:
                    ReviewMarks(source, mission).sign_entries(key, self._entries[mission.id])
                    del self._unsigned[mission.id]


class ReviewMarks:
    """The entries of one Mission. Each update reloads the file, to keep other processes' updates.

    Pass `session_marks` only if the caller is known to act for the owner, as the console does.
    """

    def __init__(
        self, source: MissionSource, mission: Mission, session_marks: SessionMarks | None = None
    ) -> None:
        self._source, self._mission, self._session_marks = source, mission, session_marks
        self._owner_key = _get_pinned_key(source)
        self._path = _get_marks_path(mission)
        self._verified_signatures: dict[tuple[_Entry, str], bool] = {}
        self._set_contents(self._read_file())

    def list_confirmed_marks(self) -> list[ViewedMark]:
        """Return the confirmed marks, including those of earlier versions, oldest first."""
        return [signed.entry for signed in self._contents.viewed if self._is_confirmed(signed)]

    def is_comment_confirmed(self, comment: Comment) -> bool:
        return comment in self._confirmed_comments

    def get_viewed_state(self, file: ChangedFile) -> ViewedState:
        return self._viewed_states.get(get_change_key(file), "unviewed")

    def set_viewed(self, file: ChangedFile, is_viewed: bool) -> ViewedMark:
        mark = ViewedMark.from_file(file)

        def update_marks(contents: _MarksFile) -> None:
            same = [item for item in contents.viewed if item.entry.change_key == mark.change_key]
            contents.viewed = [item for item in contents.viewed if item not in same]
            if is_viewed:
                confirmed = [item for item in same if self._has_valid_signature(item)]
                contents.viewed += confirmed or [_Signed[ViewedMark](entry=mark)]

        if is_viewed:
            self._record_entry(mark)
        self._update_file(update_marks)
        return mark

    def replace_comments(self, old: Iterable[Comment], new: Comment | None = None) -> None:
        """Remove the comments `old`, and add `new` unless it is None or its text is empty."""
        removed = {*old, new}

        def update_comments(contents: _MarksFile) -> None:
            contents.comments = [item for item in contents.comments if item.entry not in removed]
            if new and new.text:
                contents.comments.append(_Signed[Comment](entry=new))

        if new and new.text:
            self._record_entry(new)
        self._update_file(update_comments)

    def sign_entries(self, key: PrivateKey, entries: Iterable[_Entry]) -> None:
        """Sign the stored entries that are among `entries`, and no others."""
        selected = set(entries)

        def add_signatures(contents: _MarksFile) -> None:
            stored: list[_Signed[Any]] = [*contents.viewed, *contents.comments]
            for item in stored:
                if item.entry in selected:
                    signature = key.sign_bytes(self._get_signing_bytes(item.entry))
                    item.signature = encode_base64url(signature)

        self._update_file(add_signatures)

    def sign_with_successor(self, key: PrivateKey) -> None:
        """Sign each validly signed entry with `key`, which is about to replace the pinned key."""

        def add_signatures(contents: _MarksFile) -> None:
            stored: list[_Signed[Any]] = [*contents.viewed, *contents.comments]
            for item in stored:
                if valid_signature := self._find_valid_signature(item):
                    item.previous_signature = valid_signature
                    signature = key.sign_bytes(self._get_signing_bytes(item.entry))
                    item.signature = encode_base64url(signature)

        self._update_file(add_signatures)

    def _record_entry(self, entry: _Entry) -> None:
        if self._session_marks:
            self._session_marks.add_entry(self._source, self._mission, entry)

    def _is_confirmed(self, signed: _Signed[Any]) -> bool:
        if self._session_marks and self._session_marks.has_entry(self._mission.id, signed.entry):
            return True
        return self._has_valid_signature(signed)

    def _has_valid_signature(self, signed: _Signed[Any]) -> bool:
        return self._find_valid_signature(signed) is not None

    def _find_valid_signature(self, signed: _Signed[Any]) -> str | None:
        signatures = (signed.signature, signed.previous_signature)
        return next((item for item in signatures if self._is_valid(signed.entry, item)), None)

    def _is_valid(self, entry: _Entry, signature: str) -> bool:
        if not (signature and self._owner_key):
            return False
        cache_key = entry, signature
        if cache_key not in self._verified_signatures:
            try:
                is_valid = self._owner_key.is_valid_signature(
                    self._get_signing_bytes(entry), decode_base64url(signature)
                )
            except ValueError, CanonicalJsonError:
                is_valid = False
            self._verified_signatures[cache_key] = is_valid
        return self._verified_signatures[cache_key]

    def _get_signing_bytes(self, entry: _Entry) -> bytes:
        kind = "viewed" if isinstance(entry, ViewedMark) else "comment"
        fields = entry.model_dump(mode="json", exclude_defaults=True)
        return canonicalize_json(
            {"type": f"missiondeck.review.{kind}", "missionId": self._mission.id, "entry": fields}
        )

    def _set_contents(self, contents: _MarksFile) -> None:
        states: dict[object, ViewedState] = {}
        for signed in contents.viewed:
            if self._is_confirmed(signed):
                states[signed.entry.change_key] = "viewed"
            else:
                states.setdefault(signed.entry.change_key, "unconfirmed")
        confirmed = {item.entry for item in contents.comments if self._is_confirmed(item)}
        # The unsent comments. The list is replaced on each update, and never modified.
        self.comments = [signed.entry for signed in contents.comments]
        self._contents, self._viewed_states, self._confirmed_comments = contents, states, confirmed

    def _read_file(self) -> _MarksFile:
        try:
            return _MarksFile.model_validate(_MARKS_FORMAT.read(self._path) or {})
        except ValidationError as error:
            reason = format_validation_error(error)
            raise _MARKS_FORMAT.build_damage_error(self._path, reason) from error

    def _update_file(self, update: Callable[[_MarksFile], None]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with lock_directory(self._path.parent):
            update(contents := self._read_file())
            fields = contents.model_dump(mode="json", exclude_defaults=True)
            _MARKS_FORMAT.write(self._path, fields, mode=0o600)
            self._set_contents(contents)


def sign_marks_with_successor(workspace: Workspace, key: PrivateKey) -> None:
    """Keep the confirmed entries of `workspace` confirmed once `key` replaces its pinned key."""
    with workspace.store.begin_read() as queries:
        missions = queries.list_records(Mission, None)
    for mission in missions:
        if _get_marks_path(mission).exists():
            ReviewMarks(workspace, mission).sign_with_successor(key)


def get_change_key(file: ChangedFile) -> ChangeKey:
    """Identify the change to `file`. Rework may move an unchanged file to another `origin`."""
    old, new = file.old, file.new
    base = f"{old.hash} {old.mode} {escape_surrogates(file.old_path or '')}" if old else ""
    return escape_surrogates(file.path), new.hash if new else "", new.mode if new else None, base


def escape_surrogates(text: str) -> str:
    """Return `text` in a form that JSON can store, even if it is a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _get_marks_path(mission: Mission) -> Path:
    return get_data_directory() / "reviews" / f"{mission.goal_hash.removeprefix('sha256:')}.json"


def _get_pinned_key(source: MissionSource) -> PublicKey | None:
    pin = source.workspace.pin if source.workspace else None
    return pin.key if pin else None
