"""Creating and joining workspaces."""

import getpass
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import StrPath, sync_directory, write_atomically
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.trusted_keys import (
    PinnedKey,
    get_pin_path,
    read_pin,
    require_no_conflicting_pin,
)
from missiondeck.errors import MissiondeckError
from missiondeck.missions.keys.nested_pins import find_nesting_conflict
from missiondeck.missions.keys.pinning import resolve_pin
from missiondeck.missions.keys.trust import (
    parse_pinned_history,
    read_histories,
    write_history,
    write_replaced_pins,
)
from missiondeck.missions.owner_key import (
    SigningKeyError,
    create_key,
    get_default_key_file,
    read_public_key,
    require_key_not_in_ssh_agent,
    unlock_key,
)
from missiondeck.missions.service.integrity.checkpoint import delete_checkpoint
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.interface import UncommittedStore
from missiondeck.missions.storage.project_paths import is_inside_directory
from missiondeck.missions.storage.relocation import (
    GITIGNORE_NAME,
    create_directories,
    prepare_location,
    record_checkout,
)
from missiondeck.missions.storage.store_directory import DATABASE_NAME, StoreDirectory, has_store
from missiondeck.missions.storage.workspace_directory import (
    WorkspaceManifest,
    find_workspace,
    find_workspace_root,
    list_enclosing_directories,
    list_workspaces,
    locate_workspace,
    read_manifest,
    write_manifest,
)
from missiondeck.missions.workspace import Workspace, WorkspaceNotFoundError, open_store

_SSH_AGENT_ADVICE = (
    "Use a key that is only for missiondeck: `missiondeck init` generates one, and "
    "`missiondeck key rotate` moves a workspace to one."
)


class OwnerKey(NamedTuple):
    """The owner's key as the user specified it, never taken from a store or an archive."""

    public_key: PublicKey
    # Set only if the user has just unlocked this private key file, which proves ownership.
    unlocked_file: Path | None = None

    @classmethod
    def from_public_file(cls, public_file: StrPath) -> Self:
        return cls(read_public_key(public_file))

    @classmethod
    def from_private_file(cls, key_file: StrPath, passphrase: str) -> Self:
        path = Path(key_file).absolute()
        public_key = unlock_key(path, passphrase).public_key
        require_key_not_in_ssh_agent(public_key, path, _SSH_AGENT_ADVICE)
        return cls(public_key, path)


def init_workspace(
    root: StrPath,
    passphrase: str,
    *,
    owner: str | None = None,
    key_file: StrPath | None = None,
    store: str | None = None,
    throwaway: bool = False,
) -> Workspace:
    """Create a workspace and pin its owner's key, which is generated if `key_file` does not exist.

    `store` is the URL of a PostgreSQL database. Only a `throwaway` workspace, such as the demo's,
    may contain its own key and pin.
    """
    root = Path(root).resolve()
    key_file = Path(key_file).absolute() if key_file else get_default_key_file()
    require_no_workspace(root, store)
    if not throwaway:
        require_key_outside_project(root, key_file)
    if key_file.exists():
        public_key = OwnerKey.from_private_file(key_file, passphrase).public_key
    else:
        require_no_conflicting_pin(root, None)
        _require_no_nesting_conflict(root, None)
        public_key = create_key(key_file, passphrase).public_key
    organization = Organization.generate_organization(owner or getpass.getuser(), public_key)
    with create_workspace(root, organization, OwnerKey(public_key, key_file), store):
        delete_checkpoint(root)  # The owner, who unlocked the key, replaces any earlier workspace.
    return Workspace(root)


def join_workspace(start: StrPath, key: OwnerKey, store: str | None = None) -> Workspace:
    """Pin the owner's key for the shared `store`, or else for the local workspace at `start`."""
    location = locate_workspace(Path(start).resolve()) if store else find_workspace(start)
    if location is None:
        raise WorkspaceNotFoundError(
            f"There is no workspace at or above {Path(start).resolve()}. "
            "To join a shared one, specify its URL."
        )
    root, directory = location.root, location.store_directory
    require_key_outside_project(root, key.unlocked_file)
    with closing(open_store(StoreDirectory(directory), store)) as opened_store:
        if directory.exists() and read_manifest(directory).store_url != store:
            raise MissiondeckError(
                f"{directory} is for another store. Specify that store's URL, from a source you "
                "trust, or join in another directory."
            )
        # Before connecting, which may send a password.
        _require_store_change_allowed(root, key, store)
        with opened_store.begin_read() as queries:
            settings = migrations.STORE_FORMAT.read_settings(queries, opened_store.location)
            organization = Organization.from_settings(settings.values)
            histories = read_histories(queries, organization.id)
    pin = resolve_pin(root, organization, _build_pin(root, organization, key, store), histories)
    write_replaced_pins(root, organization.id, pin)
    if not directory.exists():
        with _stage_workspace_directory(root, pin):
            pass
    return Workspace(root)


@contextmanager
def create_workspace(
    root: Path,
    organization: Organization,
    key: OwnerKey,
    store: str | None,
    host_id: str | None = None,
    format_version: int | None = None,
) -> Iterator[UncommittedStore]:
    """Yield an empty store, which becomes the workspace at `root` unless the block raises."""
    pin = _build_pin(root, organization, key, store)
    pin = pin._replace(host_id=host_id or pin.host_id)
    with (
        _stage_workspace_directory(root, pin) as directory,
        closing(open_store(StoreDirectory(directory), store)) as opened_store,
    ):
        with opened_store.begin_create(organization.to_settings(), format_version) as new_store:
            yield new_store
            histories = read_histories(new_store.queries, organization.id)
            pin = resolve_pin(root, organization, pin, histories)
            if history := parse_pinned_history(root, pin):  # An archive may predate a rotation.
                write_history(new_store.queries, history)
        write_replaced_pins(root, organization.id, pin)


def require_no_workspace(root: Path, store: str | None) -> None:
    location = locate_workspace(root.resolve())
    for path in (location.store_directory, location.copy_directory / DATABASE_NAME):
        if path.exists():
            raise MissiondeckError(
                f"The workspace of {location.root} already exists, in {path}. Nothing was changed."
            )
    with closing(open_store(StoreDirectory(location.store_directory), store)) as opened_store:
        opened_store.require_empty()


def require_key_outside_project(root: Path, key_file: Path | None) -> None:
    for path in (key_file, get_data_directory()):
        if path and is_inside_directory(path, root):
            raise SigningKeyError(
                f"{path} is inside the workspace, where agents work. Run this in a project's "
                "own directory, or keep the key and MISSIONDECK_HOME elsewhere."
            )


def _build_pin(
    root: Path, organization: Organization, key: OwnerKey, store: str | None
) -> PinnedKey:
    """Return the pin for `root`. `resolve_pin` checks its key against the store."""
    _require_no_nesting_conflict(root, key.public_key)
    _require_store_change_allowed(root, key, store)
    existing_pin = read_pin(root) or read_pin(organization.id)
    key_file = key.unlocked_file or (existing_pin.key_file if existing_pin else None)
    return PinnedKey(key.public_key, key_file, store, _resolve_host_id(root))


def _require_no_nesting_conflict(root: Path, key: PublicKey | None) -> None:
    others = list_enclosing_directories(locate_workspace(root))
    others += filter(None, [find_workspace_root(root.parent)])
    others += (location.root for location in list_workspaces(root))
    if conflict := find_nesting_conflict(root, key, others):
        raise SigningKeyError(conflict)


def _resolve_host_id(root: Path) -> str:
    """Return the existing host id of `root`, so that it keeps its ACP folders, or a new one."""
    if (pin := read_pin(root)) and pin.host_id:
        return pin.host_id
    directory = locate_workspace(root).store_directory
    return read_manifest(directory).host_id if has_store(directory) else os.urandom(8).hex()


def _require_store_change_allowed(root: Path, key: OwnerKey, store: str | None) -> None:
    """Raise if `store` differs from the one pinned for `root`, unless the owner unlocked `key`."""
    pin = read_pin(root)
    if pin and pin.store_url != store and not (key.unlocked_file and key.public_key == pin.key):
        raise SigningKeyError(
            f"Another store is pinned for {root}. To change it, specify the owner's key with "
            f"--key FILE, or delete {get_pin_path(root)} first."
        )


@contextmanager
def _stage_workspace_directory(root: Path, pin: PinnedKey) -> Iterator[Path]:
    """Yield a temporary directory and rename it on success, so that creation is atomic."""
    location = locate_workspace(root)
    target = location.target_directory
    staging_directory = target.with_name(f"{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        root.mkdir(parents=True, exist_ok=True)
        create_directories(staging_directory)
        write_atomically(staging_directory / GITIGNORE_NAME, b"*\n")
        if target != location.copy_directory:
            record_checkout(staging_directory, root)
        write_manifest(staging_directory, WorkspaceManifest(str(pin.host_id), pin.store_url))
        yield staging_directory
        staging_directory.rename(target)
    except OSError as error:
        raise MissiondeckError(
            f"No workspace was created in {root}: {error}. Check the permissions and free space."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    sync_directory(target.parent)
    prepare_location(location)
