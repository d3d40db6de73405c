"""The archive format: a whole store in one ZIP file.

The entries are `manifest.json`, `tables/<name>.jsonl` with one row per line, and `blobs/<hex>`.
Column values are copied without being parsed, so every signature stays valid. An entry name is
never used as a file system path. An archive has the format version of the store that it came from.
"""

import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from types import GenericAlias
from typing import IO, Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, Strict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from missiondeck.common.filesystem import MAX_LOG_BYTES, StrPath, open_atomically
from missiondeck.common.validation import format_validation_error
from missiondeck.common.versioned_file import is_format_version
from missiondeck.errors import MissiondeckError
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.blobs import copy_and_hash, split_content_hash
from missiondeck.missions.storage.interface import BlobStore, UncommittedStore
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.schema import TableRow, TableSpec

_MANIFEST_ENTRY = "manifest.json"
_TEXTS_ENTRY = "tables/texts.jsonl"
# What zipfile raises for a truncated, corrupt or encrypted file, or an unsupported compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_STRICT_COLUMN_TYPES = {
    str: Annotated[str, Strict()],
    int: Annotated[int, Strict(), Field(ge=0, lt=2**63)],
}


class DamagedArchiveError(MissiondeckError):
    def __init__(self, path: StrPath, reason: str) -> None:
        super().__init__(
            f"{os.fspath(path)} is damaged, or is not an export: {reason}. Nothing was imported. "
            "Use another copy."
        )


class ArchiveSummary(NamedTuple):
    event_count: int
    artifact_count: int
    # Artifacts whose stored bytes do not match their hash. They are copied unchanged.
    altered_hashes: list[str]


class ArchiveManifest(BaseModel):
    """`manifest.json`. Each alias is a stored key."""

    format_version: int = Field(alias="format")
    settings: dict[str, str] = Field(alias="settings")
    row_counts: dict[str, int] = Field(alias="rows")
    blob_hashes: list[str] = Field(alias="blobs")
    # The exporting checkout. A checkout that is restored beside its ACP folders takes its id.
    host_id: str = Field(alias="host")
    folder_paths: list[str] = Field(alias="folders")


class ArchiveWriter:
    """Writes the entries of one archive. Call `write_tables`, then `write_blobs_and_manifest`."""

    def __init__(self, zip_file: zipfile.ZipFile, settings: migrations.StoreSettings) -> None:
        self._zip_file = zip_file
        self._settings = settings
        self._row_counts: dict[str, int] = {}

    def write_tables(self, queries: Queries) -> None:
        for table in migrations.STORE_FORMAT.get_data_tables(self._settings.format_version):
            self._row_counts[table.name] = self._write_table(table, queries)

    def write_blobs_and_manifest(
        self, blobs: BlobStore, host_id: str, folder_paths: Sequence[str] = ()
    ) -> ArchiveSummary:
        # A blob is stored before the Event that names it and is never deleted, so this list
        # covers the tables even if their transaction has ended.
        blob_hashes = blobs.list_hashes()
        altered_hashes = [
            content_hash
            for content_hash in blob_hashes
            if self._write_blob(blobs, content_hash) != content_hash
        ]
        manifest = ArchiveManifest(
            format=self._settings.format_version,
            settings=self._settings.values,
            rows=self._row_counts,
            blobs=blob_hashes,
            host=host_id,
            folders=list(folder_paths),
        )
        self._zip_file.writestr(_MANIFEST_ENTRY, manifest.model_dump_json(by_alias=True))
        return ArchiveSummary(self._row_counts["events"], len(blob_hashes), altered_hashes)

    def _write_table(self, table: TableSpec, queries: Queries) -> int:
        row_count = 0
        with self._zip_file.open(_get_table_entry(table), "w", force_zip64=True) as entry:
            for row in table.read_rows(queries):
                entry.write(to_json(row) + b"\n")
                row_count += 1
        return row_count

    def _write_blob(self, blobs: BlobStore, content_hash: str) -> str:
        """Copy one blob and return the hash of the bytes that were copied."""
        with (
            blobs.open_blob(content_hash) as stream,
            self._zip_file.open(_get_blob_entry(content_hash), "w", force_zip64=True) as entry,
        ):
            return copy_and_hash(stream, entry)[0]


@contextmanager
def create_archive(path: Path, settings: migrations.StoreSettings) -> Iterator[ArchiveWriter]:
    """Write `path` atomically. Its mode is 0600, because `settings` hold the Event signing key."""
    try:
        with (
            open_atomically(path, 0o600) as stream,
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file,
        ):
            yield ArchiveWriter(zip_file, settings)
    except OSError as error:
        raise MissiondeckError(
            f"{path} cannot be written: {error.strerror}. Check the directory and its free space."
        ) from error


def erase_archived_texts(path: Path, is_erased: Callable[[str], bool]) -> None:
    """Rewrite the archive `path` without the texts for whose hash `is_erased` is true, if any."""
    try:
        with zipfile.ZipFile(path) as source:
            lines = source.read(_TEXTS_ENTRY).splitlines(keepends=True)
            kept_lines = [line for line in lines if not is_erased(from_json(line)[0])]
            if kept_lines == lines:
                return
            manifest = from_json(source.read(_MANIFEST_ENTRY))
            manifest["rows"]["texts"] = len(kept_lines)
            replacements = {_TEXTS_ENTRY: b"".join(kept_lines), _MANIFEST_ENTRY: to_json(manifest)}
            with (
                open_atomically(path, 0o600) as stream,
                zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
            ):
                for name in source.namelist():
                    with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                        shutil.copyfileobj(
                            BytesIO(replacements[name]) if name in replacements else old, new
                        )
    except (*_ZIP_ERRORS, LookupError) as error:
        raise MissiondeckError(f"{path} cannot be rewritten ({error})") from error


class ArchiveReader:
    """Verifies the format version and every checksum on construction, before a store exists."""

    def __init__(self, stream: IO[bytes], path: StrPath) -> None:
        self._path = os.fspath(path)
        try:
            self._zip_file = zipfile.ZipFile(stream)
            self._entry_names = set(self._zip_file.namelist())
            self.manifest = self._read_manifest()
            corrupt_entry = self._zip_file.testzip()
        except _ZIP_ERRORS as error:
            raise DamagedArchiveError(path, f"it cannot be unpacked ({error})") from error
        if corrupt_entry:
            raise DamagedArchiveError(path, f"{corrupt_entry} fails its checksum")
        self._tables = migrations.STORE_FORMAT.get_data_tables(self.manifest.format_version)
        for table in self._tables:
            self._require_entry(_get_table_entry(table))
        for content_hash in self.manifest.blob_hashes:
            self._require_entry(_get_blob_entry(content_hash))

    def load_into(self, store: UncommittedStore) -> ArchiveSummary:
        """Fill `store`, which has the archive's format, and migrate it to the current format."""
        manifest = self.manifest
        store.queries.put_settings(manifest.settings)
        for table in self._tables:
            # The archive has its own copy of any row that a migration inserts into a new store.
            store.queries.execute_sql(f"DELETE FROM {table.name}", ())
            table.insert_rows(store.queries, self._read_rows(table))
        altered_hashes = []
        for content_hash in manifest.blob_hashes:
            with self._zip_file.open(_get_blob_entry(content_hash)) as entry:
                if store.put_blob(entry)[0] != content_hash:
                    altered_hashes.append(content_hash)
        migrations.STORE_FORMAT.migrate_tables(store.queries, self._path, manifest.format_version)
        return ArchiveSummary(
            manifest.row_counts["events"], len(manifest.blob_hashes), altered_hashes
        )

    def _require_entry(self, entry_name: str) -> None:
        if entry_name not in self._entry_names:
            raise DamagedArchiveError(self._path, f"it has no entry {entry_name}")

    def _read_manifest(self) -> ArchiveManifest:
        self._require_entry(_MANIFEST_ENTRY)
        with self._zip_file.open(_MANIFEST_ENTRY) as entry:
            document = from_json(entry.read(MAX_LOG_BYTES))
        # The version is checked first, because a newer manifest may have other keys.
        if not isinstance(document, dict) or not is_format_version(document.get("format")):
            raise DamagedArchiveError(self._path, f"{_MANIFEST_ENTRY} has no format version")
        migrations.STORE_FORMAT.require_supported_version(self._path, document["format"])
        try:
            return ArchiveManifest.model_validate(document)
        except ValidationError as error:
            reason = f"{_MANIFEST_ENTRY} is invalid ({format_validation_error(error)})"
            # Not chained: pydantic's message can quote the signing key.
            raise DamagedArchiveError(self._path, reason) from None

    def _read_rows(self, table: TableSpec) -> Iterator[TableRow]:
        column_types = tuple(_STRICT_COLUMN_TYPES[column] for column in table.column_types)
        row_type: Any = GenericAlias(tuple, column_types)
        adapter: TypeAdapter[TableRow] = TypeAdapter(row_type)
        entry_name, row_count = _get_table_entry(table), 0
        with self._zip_file.open(entry_name) as entry:
            for row_count, line in enumerate(iter(partial(entry.readline, MAX_LOG_BYTES), b""), 1):
                try:
                    yield adapter.validate_json(line)
                except ValidationError as error:
                    reason = f"{entry_name}:{row_count} is not a row of table {table.name}"
                    raise DamagedArchiveError(self._path, reason) from error
        if row_count != (expected_count := self.manifest.row_counts.get(table.name)):
            raise DamagedArchiveError(
                self._path, f"{entry_name} has {row_count} rows, expected {expected_count}"
            )


def _get_table_entry(table: TableSpec) -> str:
    return f"tables/{table.name}.jsonl"


def _get_blob_entry(content_hash: str) -> str:
    return "blobs/" + "".join(split_content_hash(content_hash))
