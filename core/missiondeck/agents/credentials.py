"""An Agent's local files: its signing key, its persistent session and its cached queues."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import is_writable_directory, lock_directory
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keys import PrivateKey, decode_base64url, encode_base64url
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import AgentRecord
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.service import registry
from missiondeck.missions.workspace import Workspace

_KEY_FORMAT = JsonFormat(recovery_hint="Restore a backup, or register another Agent name.")
_LOGIN_FORMAT = JsonFormat(recovery_hint="Run: missiondeck agent login NAME")
_QUEUE_FORMAT = JsonFormat(recovery_hint="Delete it; it is rebuilt from the Group's Events.")
_SEED_BYTES = 32
_LOGIN_FILE_NAME = "login.json"


class AgentCredentials:
    def __init__(self, workspace: Workspace, name: str) -> None:
        ids.validate_name("Agent", name := ids.get_agent_name(name))
        self.workspace = workspace
        self.name = name
        self.agent_id = ids.build_agent_id(name)
        if ids.is_system_agent(self.agent_id):
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"The name {name} is reserved for built-in Agents. Choose another name.",
            )
        organization_tag = ids.shorten_id(workspace.organization.id)
        if not organization_tag.isalnum():  # It becomes a path component.
            raise MissiondeckError(
                f"The store's organization id {workspace.organization.id!r} is invalid. "
                "Restore a backup."
            )
        self.directory = get_data_directory() / "agents" / organization_tag / name
        self._key_path = self.directory / "key.json"

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Lock the directory, so that concurrent first calls create one key and one session."""
        if not (self._key_path.exists() or is_writable_directory(self.directory)):
            raise CommandRejectedError(
                "AUTH_REQUIRED",
                f"Agent {self.name} has no key, and {self.directory} is not writable. Outside "
                f"the sandbox, run: missiondeck agent register {self.name}",
            )
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return lock_directory(self.directory)

    def find_agent_record(self) -> AgentRecord | None:
        with self.workspace.authority.read_state() as state:
            return state.get_record(AgentRecord, ids.NO_GROUP, self.agent_id)

    def register_agent(
        self,
        capabilities: Iterable[str] = (),
        description: str = "",
        max_concurrency: int | None = None,
    ) -> AgentRecord:
        """Issue the first or next version of the Agent's Card. The first call generates the key."""
        with self.acquire_lock():
            if not self._key_path.exists() and not self.find_agent_record():
                seed = encode_base64url(os.urandom(_SEED_BYTES))
                self._write_file(_KEY_FORMAT, self._key_path, {"seed": seed})
            return registry.register_agent(
                self.workspace.authority,
                self.name,
                self.load_key().public_key,
                capabilities=capabilities,
                description=description,
                max_concurrency=max_concurrency or registry.DEFAULT_MAX_CONCURRENCY,
            )

    def load_key(self) -> PrivateKey:
        """Return the Agent's signing key. Raise AUTH_REQUIRED if this machine does not have it."""
        fields = _KEY_FORMAT.read(self._key_path)
        if fields is None:
            raise self._build_missing_key_error()
        if isinstance(seed := fields.get("seed"), str):
            with suppress(ValueError):
                return PrivateKey(decode_base64url(seed))
        raise _KEY_FORMAT.build_damage_error(
            self._key_path, f"'seed' is not {_SEED_BYTES} bytes in base64url"
        )

    def read_session_epoch(self) -> int | None:
        """Return the epoch of the persistent session, or None if there is none."""
        path = self._find_state_file(_LOGIN_FILE_NAME)
        match _LOGIN_FORMAT.read(path):
            case None | {"pendingEpochs": list()}:
                return None
            case {"sessionEpoch": int(epoch)}:
                return epoch
        raise _LOGIN_FORMAT.build_damage_error(path, "'sessionEpoch' is not an integer")

    def write_session_epoch(self, epoch: int) -> None:
        self._write_state_file(_LOGIN_FORMAT, _LOGIN_FILE_NAME, {"sessionEpoch": epoch})

    def read_pending_epochs(self) -> list[int]:
        """Return the epochs that an interrupted first login can have left in the store."""
        match _LOGIN_FORMAT.read(self._find_state_file(_LOGIN_FILE_NAME)):
            case {"pendingEpochs": list(epochs)}:
                return epochs
        return []

    def write_pending_epochs(self, epochs: list[int]) -> None:
        self._write_state_file(_LOGIN_FORMAT, _LOGIN_FILE_NAME, {"pendingEpochs": epochs})

    def read_queue(self, group_id: str) -> JsonObject | None:
        return _QUEUE_FORMAT.read(self._find_state_file(_get_queue_file_name(group_id)))

    def write_queue(self, group_id: str, fields: JsonObject) -> None:
        self._write_state_file(_QUEUE_FORMAT, _get_queue_file_name(group_id), fields)

    def delete_queues(self) -> None:
        for directory in filter(is_writable_directory, (self.directory, self._fallback_directory)):
            for path in directory.glob("queue-*.json"):
                path.unlink(missing_ok=True)

    @property
    def _fallback_directory(self) -> Path:
        """Holds the session and the queues if a sandbox makes the data directory read-only."""
        return self.workspace.store_directory / "sessions" / self.name

    def _find_state_file(self, name: str) -> Path:
        """Return the current file `name`. A write to the data directory deletes the fallback."""
        fallback_path = self._fallback_directory / name
        return fallback_path if fallback_path.exists() else self.directory / name

    def _write_state_file(self, file_format: JsonFormat, name: str, fields: JsonObject) -> None:
        if is_writable_directory(self.directory):
            self._write_file(file_format, self.directory / name, fields)
            if (fallback_path := self._fallback_directory / name).exists():
                fallback_path.unlink(missing_ok=True)
        else:
            self._write_file(file_format, self._fallback_directory / name, fields)

    def _write_file(self, file_format: JsonFormat, path: Path, fields: JsonObject) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file_format.write(path, fields, mode=0o600)

    def _build_missing_key_error(self) -> CommandRejectedError:
        if self.find_agent_record():
            message = (
                f"The key of Agent {self.name} is not in {self.directory}. "
                "Check MISSIONDECK_HOME, or choose another name."
            )
        else:
            message = (
                f"Agent {self.name} is not registered. Run: missiondeck agent register {self.name}"
            )
        return CommandRejectedError("AUTH_REQUIRED", message)


def _get_queue_file_name(group_id: str) -> str:
    return f"queue-{ids.get_tag(group_id)}.json"
