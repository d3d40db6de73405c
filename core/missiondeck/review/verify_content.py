"""Comparing a file, an ACP folder or a project directory with an Approval, offline."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.acp.files.undeclared import find_undeclared_files
from missiondeck.acp.folder import read_folder
from missiondeck.common.discovery import is_acp_folder
from missiondeck.common.filesystem import MAX_LOG_BYTES, StrPath, UnreadableFileError, read_bytes
from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.errors import MissiondeckError
from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE
from missiondeck.missions.domain.review_record import ReviewRecord, parse_review_record
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review.changes.acp_folder import AcpFolderSource
from missiondeck.review.changes.registry import find_verifier
from missiondeck.review.changes.source import VerificationError
from missiondeck.review.project.disk_state import find_file_difference
from missiondeck.review.project.files import (
    SubmittedFile,
    list_manifest_work_ids,
    list_submitted_files,
)
lazy from missiondeck.review.verify_commit import compare_commit

_MAX_LISTED_DIFFERENCES = 20


class ContentComparison(NamedTuple):
    matched_count: int
    # Sentences about unsigned or differing files that do not invalidate the match.
    warnings: tuple[str, ...] = ()
    # Like `warnings`, but about files that are expected there.
    notices: tuple[str, ...] = ()


def compare_content(approval: Approval, path: StrPath, records_path: StrPath) -> ContentComparison:
    """Raise `VerificationError` unless `approval` signed the content at `path`, of any kind.

    `records_path` is read only for a project directory, because it holds the signed file names.
    """
    if not os.path.isdir(path):
        return ContentComparison(find_verifier(path).verify_content(approval, path))
    if is_acp_folder(os.fspath(path), os.listdir(path)):
        return _compare_folder(approval, path)
    return _compare_directory(approval, path, _read_signed_records(approval, records_path))


def _compare_folder(approval: Approval, path: StrPath) -> ContentComparison:
    matched_count = AcpFolderSource.verify_content(approval, path)
    if (undeclared := find_undeclared_files(read_folder(path))) is None:
        return ContentComparison(matched_count)
    sentences = (f"Undeclared in {path}, so not signed: {undeclared.format_names()}.",)
    if undeclared.is_external:
        return ContentComparison(matched_count, notices=sentences)
    return ContentComparison(matched_count, warnings=sentences)


def _compare_directory(
    approval: Approval, directory: StrPath, records: Sequence[ReviewRecord]
) -> ContentComparison:
    root, (record, *child_records) = os.path.realpath(directory), records
    versions_by_path: dict[str, list[SubmittedFile]] = {}
    for file in list_submitted_files(record, child_records):
        versions_by_path.setdefault(file.path, []).append(file)
    comparisons, differences = [], []
    if any(ref.media_type == MANIFEST_MEDIA_TYPE for ref in record.artifacts):
        if (committed_paths := compare_commit(approval, root)) is None:
            warning = f"The signed commit was not compared: {directory} lacks its tag. Fetch it."
            comparisons.append(ContentComparison(0, (warning,)))
        else:
            comparisons.append(ContentComparison(len(committed_paths)))
            for committed_path in committed_paths:
                versions_by_path.pop(os.path.relpath(committed_path, root), None)
    for path, files in sorted(versions_by_path.items()):
        results = [file for file in files if not file.is_proof]
        versions = {file.artifact.hash: file.artifact for file in results or files}
        difference = find_file_difference(root, path, versions.values())
        if difference is None:
            notice = f"{path} matches one of its {len(versions)} signed versions."
            comparisons.append(ContentComparison(1, notices=(notice,) if len(versions) > 1 else ()))
        elif results:
            differences.append(f"{path} {difference.reason}")
        else:
            warning = f"The signed proof file {path} {difference.reason}."
            comparisons.append(ContentComparison(0, (warning,)))
    if differences:
        unlisted_count = len(differences) - _MAX_LISTED_DIFFERENCES
        suffix = f"; and {unlisted_count:,} more" if unlisted_count > 0 else ""
        listed = "; ".join(differences[:_MAX_LISTED_DIFFERENCES])
        raise VerificationError(f"{directory} is not what was signed: {listed}{suffix}.")
    for folder_path in _list_folder_paths(directory, records):
        comparisons.append(_compare_folder(approval, folder_path))
    if not (matched_count := sum(comparison.matched_count for comparison in comparisons)):
        raise VerificationError(f"{directory} is not what was signed: it has no signed file.")
    return ContentComparison(
        matched_count,
        tuple(text for comparison in comparisons for text in comparison.warnings),
        tuple(text for comparison in comparisons for text in comparison.notices),
    )


def _list_folder_paths(directory: StrPath, records: Sequence[ReviewRecord]) -> list[str]:
    """Return the paths in `directory` of the ACP folders that `records` sign."""
    links = {item["id"]: item["folder"] for record in records for item in record.document["work"]}
    root, paths = os.path.realpath(directory), []
    commit_work_ids = {
        ref.work_id for ref in records[0].artifacts if ref.producer == ids.CHECK_RUNNER_ID
    }
    for work_id in sorted(list_manifest_work_ids(records[0])):
        if work_id in commit_work_ids:
            continue
        if not (link := links.get(work_id)):
            raise VerificationError(
                f"The result of {ids.shorten_id(work_id)} is neither a file set nor an ACP folder "
                f"in the review records, so {directory} cannot be compared. See: verify --help"
            )
        path = os.path.normpath(os.path.join(directory, link["path"]))
        if os.path.commonpath([root, os.path.realpath(path)]) != root or not os.path.isdir(path):
            raise VerificationError(
                f"{directory} is not what was signed: it has no folder {link['path']}."
            )
        paths.append(path)
    return paths


def _read_signed_records(approval: Approval, path: StrPath) -> list[ReviewRecord]:
    """Return the records in the file `path`, starting with that of the approved Mission."""
    advice = (
        "To compare a project directory, save the output of `missiondeck record "
        f"{ids.shorten_id(approval.mission_id)} --format review-records` and pass it as --records."
    )
    try:
        documents, ambiguity = parse_json_file(read_bytes(path, MAX_LOG_BYTES))
    except UnreadableFileError as error:
        raise VerificationError(f"{path} {error.reason}. {advice}") from error
    except JsonParseError as error:
        raise VerificationError(f"{path}:{error.line}: {error}. {advice}") from error
    unsigned_error = VerificationError(
        f"{path} does not hold the review records that the Approval signed. {advice}"
    )
    if ambiguity or not isinstance(documents, list):
        raise unsigned_error
    try:
        contents = list(map(canonicalize_json, documents))
        records = list(map(parse_review_record, contents))
    except (ValueError, MissiondeckError) as error:
        raise unsigned_error from error
    hashes = list(map(compute_digest, contents))
    # An agent can submit a file that looks like a record. Only the real one lists every other hash.
    if not records or records[0].mission_id != approval.mission_id:
        raise unsigned_error
    artifacts = records[0].artifacts
    if {hashes[0], *(ref.hash for ref in artifacts)} != set(approval.artifact_hashes):
        raise unsigned_error
    if not set(hashes[1:]) <= {ref.hash for ref in artifacts if ref.work_id is None}:
        raise unsigned_error
    return records
