"""Replaying a whole store to detect changes that bypassed the authority."""

from collections.abc import Iterator
lazy from concurrent.futures import Executor

from missiondeck.common.findings import Finding
from missiondeck.missions.errors import CommandRejectedError, StoreError
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.faults import IntegrityFault
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.blobs import find_blob_defect
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.workspace import Workspace


def audit(workspace: Workspace, executor: Executor | None = None) -> list[Finding]:
    """Return all defects. A finding's `file` is a Group or blob, and its `line` a sequence.

    With `executor`, which should be a process pool, signatures are verified in parallel.
    """
    with workspace.store.begin_read() as queries:
        if type_findings := list(_check_column_types(queries)):
            return type_findings
    faults: list[IntegrityFault] = []
    blob_hashes: set[str] = set()
    for scope in workspace.verifier.list_scopes():
        with workspace.verifier.begin_verification(scope) as verification:
            faults += verification.find_all_faults(blob_hashes, executor)
    findings = list(map(_convert_fault, faults))
    with workspace.store.begin_read() as queries:
        findings += _check_commands(queries, {f.scope for f in faults if f.rule == "deleted"})
    for content_hash in sorted(blob_hashes):
        if defect := find_blob_defect(workspace.blobs, content_hash):
            findings.append(_build_finding("blob", content_hash, None, f"This Artifact {defect}."))
    return findings + list(_check_approvals(workspace)) + workspace.list_key_findings()


def _convert_fault(fault: IntegrityFault) -> Finding:
    return Finding(
        f"audit.{fault.rule}",
        "warning" if fault.is_acknowledged else "error",
        fault.group_id or "organization",
        fault.sequence,
        fault.message,
    )


def _check_commands(queries: Queries, deleted_scopes: set[str]) -> Iterator[Finding]:
    """Report each Command whose Events were removed from the end of their Group."""
    last_sequences = {key: queries.get_last_sequence(key) for key in queries.list_group_ids()}
    for actor_id, action_id in queries.list_command_keys():
        try:
            accepted = queries.get_command(actor_id, action_id)
        except StoreError:
            yield _build_finding("command", action_id, None, "This Command is damaged.")
            continue
        for group_id, sequence in accepted.event_positions if accepted else ():
            is_missing = sequence > last_sequences.get(group_id, 0)
            if is_missing and ids.get_root_tag(group_id) not in deleted_scopes:
                message = f"Event {sequence}, of Command {action_id}, has been removed."
                yield _build_finding("command", group_id, sequence, message)


def _check_column_types(queries: Queries) -> Iterator[Finding]:
    """Report values of the wrong type, which SQLite allows and which prevent a replay."""
    for table in migrations.STORE_FORMAT.get_data_tables():
        for row in table.read_rows(queries):
            if tuple(map(type, row)) != table.column_types:
                key = " ".join(map(str, row[: len(table.key_columns)]))
                yield _build_finding(
                    "row", table.name, None, f"The row {key} has a value of the wrong type."
                )


def _check_approvals(workspace: Workspace) -> Iterator[Finding]:
    for mission_id in workspace.get_mission_versions():
        try:
            approval_status = workspace.get_view(mission_id).approval_status
        except StoreError, CommandRejectedError:
            continue  # The replay has reported it.
        if approval_status == "forged":
            yield _build_finding(
                "approval", ids.get_group_id(mission_id), None, "The Approval is forged."
            )
        elif approval_status == "unverified":
            message = "No owner key is pinned here to check the Approval. Run: missiondeck join"
            yield Finding("audit.approval", "warning", ids.get_group_id(mission_id), None, message)


def _build_finding(rule: str, location: str, sequence: int | None, message: str) -> Finding:
    recovery_hint = "Restore the workspace from a backup."
    return Finding(
        f"audit.{rule}", "error", location or "organization", sequence, f"{message} {recovery_hint}"
    )
