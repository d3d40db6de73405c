"""The format version of the store and its archives, and the migrations between versions.

To change a released format, append a `StoreMigration` to `STORE_FORMAT`. When the new format is
released, run `python -m tests.support.freeze` to add its fixture. A new store is created in
format 1 and runs every migration, so it cannot differ from a migrated one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
lazy import logging

from missiondeck.common.versioned_file import MigrationError, NewerFormatError, VersionedFormat
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage.interface import Store
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.schema import INITIAL_DATA_TABLES, INITIAL_SCHEMA, TableSpec

_VERSION_SETTING = "format"


class StoreMigration(NamedTuple):
    """One step from a format to the next.

    `apply` runs on SQLite and on PostgreSQL, inside the caller's transaction. It should use only
    `Queries.execute_sql`, because the other methods assume the latest format. It must keep the
    settings that `Organization` reads: `join` and `import` check them before migrating.
    """

    apply: Callable[[Queries], None]
    # Every table except `settings`, if this step adds, removes or alters one.
    data_tables: tuple[TableSpec, ...] | None = None


class StoreSettings(NamedTuple):
    format_version: int
    # Every setting except the format version.
    values: dict[str, str]


class StoreFormat(VersionedFormat[Queries]):
    """The format of a store. `location` arguments are a path or URL for error messages."""

    def __init__(self, steps: Sequence[StoreMigration] = ()) -> None:
        super().__init__([step.apply for step in steps])
        self._tables_by_version = {1: INITIAL_DATA_TABLES} | {
            version: step.data_tables for version, step in enumerate(steps, 2) if step.data_tables
        }

    def get_data_tables(self, version: int | None = None) -> Sequence[TableSpec]:
        """Return the tables, except `settings`, of format `version` (default: the current one)."""
        version = version or self.version
        return self._tables_by_version[max(v for v in self._tables_by_version if v <= version)]

    def create_schema(
        self, queries: Queries, location: str, settings: Mapping[str, str], version: int | None
    ) -> None:
        """Create an empty store of format `version` (None: the current one) with `settings`."""
        for statement in INITIAL_SCHEMA:
            queries.execute_sql(statement, ())
        queries.put_settings(settings)
        self.migrate_tables(queries, location, 1, version)

    def read_settings(self, queries: Queries, location: str) -> StoreSettings:
        """Return the store's settings. Raise `StoreError` if its format is newer or invalid."""
        values = queries.read_settings()
        version_text = str(values.pop(_VERSION_SETTING, ""))
        try:
            stored_version = int(version_text)
        except ValueError:
            stored_version = 0
        if stored_version < 1:
            raise StoreError(
                f"{location} is damaged: its format {version_text[:40]!r} is not a positive "
                "integer. Restore a backup."
            )
        try:
            self.require_supported_version(location, stored_version)
        except NewerFormatError as error:
            raise StoreError(str(error)) from error
        return StoreSettings(stored_version, values)

    def migrate_tables(
        self,
        queries: Queries,
        location: str,
        stored_version: int,
        target_version: int | None = None,
    ) -> None:
        """Migrate to `target_version` (default: the current one) in the caller's transaction."""
        try:
            self.apply_migrations(queries, location, stored_version, target_version)
        except MigrationError as error:
            raise StoreError(str(error)) from error
        queries.put_settings({_VERSION_SETTING: str(target_version or self.version)})

    def prepare_store(
        self, store: Store, write_backup: Callable[[Queries, StoreSettings], None]
    ) -> dict[str, str]:
        """Bring `store` to the current format and return its settings.

        An older store is backed up by `write_backup` and migrated in one transaction, which
        excludes all other writers.
        """
        with store.begin_read() as queries:
            settings = self.read_settings(queries, store.location)
        if settings.format_version == self.version:
            return settings.values
        with store.begin_write(None) as queries:
            # Another process may have migrated the store while this one waited for the lock.
            settings = self.read_settings(queries, store.location)
            if settings.format_version < self.version:
                logging.getLogger(__name__).info(
                    "Migrating %s from format %d to %d",
                    store.location,
                    settings.format_version,
                    self.version,
                )
                write_backup(queries, settings)
                self.migrate_tables(queries, store.location, settings.format_version)
            return self.read_settings(queries, store.location).values


def _migrate_to_format_2(queries: Queries) -> None:
    """Change no row: format 2 adds Event kinds, records and keys that release 0.1 cannot parse."""


# Access this as `migrations.STORE_FORMAT`, so that a test can substitute its own migrations.
STORE_FORMAT = StoreFormat([StoreMigration(_migrate_to_format_2)])
