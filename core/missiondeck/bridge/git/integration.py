"""Building a Mission's submission: one commit, and the results of its checks.

They are the result of an *integration* WorkItem, which the system Agent `missiondeck.checks` holds.
The slow work is done first, so that no transaction is open while a check runs.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from io import BytesIO
from typing import NamedTuple

from missiondeck.bridge.git.check_report import (
    LOG_MEDIA_TYPE,
    REPORT_MEDIA_TYPE,
    REPORT_NAME,
    CheckReport,
    ExecutedCheck,
)
from missiondeck.bridge.git.checks import CheckObserver, run_mission_checks
from missiondeck.bridge.git.lineage import is_integration, list_inherited_manifests, merge_results
from missiondeck.bridge.git.packages import (
    StoredFile,
    find_manifest_artifact,
    open_project,
    store_package,
)
from missiondeck.bridge.git.stale_files import list_stale_artifacts
from missiondeck.bridge.system_agents import SystemAgent
from missiondeck.common.filesystem import lock_directory
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE, PACK_MEDIA_TYPE, BranchHistory
from missiondeck.git.paths import format_path_list
from missiondeck.git.private import Commit, PrivateRepository
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.rework import list_effective_artifacts, list_effective_work
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.service.authority import CommandBatch
from missiondeck.missions.workspace import Workspace

type CommandSpec = tuple[CommandKind, JsonObject]

_CRITERION_ID = "check-1"


class Integration(NamedTuple):
    """A submission that is stored, but not yet published."""

    # The WorkItems whose results it merges.
    inputs: Sequence[WorkItem]
    files: Sequence[StoredFile] = ()
    checks: Sequence[ExecutedCheck] = ()
    # If the inputs conflict, this says where, and there are no `files`.
    conflict: str | None = None
    # The files of `inputs` that later work changed or deleted.
    stale_artifacts: Collection[ArtifactRef] = ()


def lock_submission(workspace: Workspace, mission_id: str) -> AbstractContextManager[None]:
    """Keep other processes on this host from building a submission of `mission_id` meanwhile."""
    directory = workspace.store_directory / "submission-locks" / ids.get_tag(mission_id)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return lock_directory(directory)


def integrate_results(
    workspace: Workspace, mission: Mission, observer: CheckObserver | None = None
) -> Integration | None:
    """Merge the commits of the verified work, and check the result. None if there is no commit."""
    with workspace.authority.read_state() as state:
        items = state.list_records(WorkItem, mission.group_id)
        inherited = list_inherited_manifests(state, mission)
    manifests = {
        item.id: manifest.hash
        for item in list_effective_work(items)
        if not is_integration(item) and (manifest := find_manifest_artifact(item.artifacts))
    }
    if mission.git is None or not manifests:
        return None
    inputs = [item for item in items if item.id in manifests]
    with open_project(workspace.root) as private:
        base = mission.git.base
        merged = merge_results(workspace.blobs, private, base, manifests.values())
        if merged.conflict_paths:
            names = ", ".join(item.name for item in inputs)
            paths = format_path_list(merged.conflict_paths)
            return Integration(inputs, conflict=f"The results of {names} conflict in {paths}.")
        # A child's commit is the result of a WorkItem, so it is based on that WorkItem's start.
        is_child = mission.parent_work_id is not None
        parent = (
            merge_results(workspace.blobs, private, base, inherited).commit if is_child else base
        )
        signature = private.project.identity.format_signature(int(time.time()))
        commit = private.write_commit(
            Commit(
                private.get_tree(merged.commit),
                (parent,) if parent else (),
                signature,
                signature,
                format_commit_message(mission),
            )
        )
        built = build_integration(workspace, private, mission, commit, observer, inputs=inputs)
    manifest_hash = built.files[0].blob[0]
    stale_artifacts = list_stale_artifacts(workspace, items, inputs, manifest_hash)
    return built._replace(stale_artifacts=stale_artifacts)


def build_integration(
    workspace: Workspace,
    private: PrivateRepository,
    mission: Mission,
    commit: str,
    observer: CheckObserver | None = None,
    *,
    inputs: Sequence[WorkItem] = (),
    tip: str | None = None,
    history: BranchHistory | None = None,
) -> Integration:
    """Store `commit` and run its checks. `tip` and `history` describe an adopted branch."""
    is_child = mission.parent_work_id is not None
    base = mission.git.base if mission.git else None
    start_objects = private.list_new_objects(commit, base) if is_child else []
    files = store_package(workspace.blobs, private, commit, history, start_objects)
    checks = run_mission_checks(workspace, private, mission, commit, observer)
    report = CheckReport.model_validate(
        {
            "format": "missiondeck.check_report.v1",
            "tree": private.get_tree(commit),
            "host": workspace.host_id,
            "branchTip": tip,
            "checks": tuple(checks),
        }
    )
    report_blob = workspace.blobs.put_blob(BytesIO(report.to_bytes()))
    files.append(StoredFile(REPORT_NAME, REPORT_MEDIA_TYPE, report_blob))
    for number, check in enumerate(checks, 1):
        log_blob = check.log_hash, workspace.blobs.get_size(check.log_hash) or 0
        files.append(StoredFile(f"check-{number}.log", LOG_MEDIA_TYPE, log_blob))
    return Integration(inputs, files, checks)


def format_commit_message(mission: Mission) -> str:
    has_body = mission.objective.removeprefix(mission.title).strip()
    paragraphs = (mission.title, mission.objective if has_body else "", format_trailer(mission.id))
    return "\n\n".join(filter(None, paragraphs))


def format_trailer(mission_id: str) -> str:
    return f"Missiondeck-Mission: {ids.get_tag(mission_id)}"


def find_integration(items: Sequence[WorkItem]) -> WorkItem | None:
    """Return the last integration of `items` that was completed."""
    completed = (item for item in reversed(items) if item.state == "verified")
    return next(filter(is_integration, completed), None)


def plan_integration(
    mission: Mission, items: Sequence[WorkItem], integration: Integration
) -> tuple[str, list[CommandSpec]]:
    """Return the id of a new integration WorkItem, and the Coordinator's Commands that offer it."""
    earlier = [item for item in items if is_integration(item)]
    names = {item.name for item in items}
    candidates = (f"integration-{number}" for number in range(1, len(items) + 2))
    unused_name = next(name for name in candidates if name not in names)
    work_id = ids.build_work_item_id(mission.id, unused_name)
    brief = WorkBrief(
        goal="Build the commit to review, and run its checks",
        checks=["The manifest lists every change in the commit"],
        # Nobody else gives Evidence for an adopted branch, whose one criterion is this.
        covers=[mission.criteria[0].criterion_id] if mission.git and mission.git.branch else [],
        depends_on=[item.name for item in integration.inputs],
    )
    authorization = {
        "workItemId": work_id,
        "contract": brief.build_contract(mission, "artifact_integrity"),
        "supersedes": (previous := find_integration(items)) and previous.id,
    }
    commands: list[CommandSpec] = [
        (
            CommandKind.CANCEL_WORK,
            {"workItemId": item.id, "reason": "A new integration replaces it."},
        )
        for item in earlier
        if item.state in UNRESOLVED_WORK_STATES
    ]
    offer: JsonObject = {"workItemId": work_id, "candidateAgentIds": [ids.CHECK_RUNNER_ID]}
    return work_id, [
        *commands,
        (CommandKind.AUTHORIZE_WORK, authorization),
        (CommandKind.OFFER_WORK, offer),
    ]


def publish_integration(
    workspace: Workspace, batch: CommandBatch, work_id: str, integration: Integration
) -> None:
    """Accept the offered WorkItem `work_id`, and submit `integration` or report its conflict."""
    runner, group_id = SystemAgent(workspace, batch, ids.CHECK_RUNNER_ID), ids.get_group_id(work_id)
    runner.send_command(CommandKind.ACCEPT_OFFER, group_id, {"workItemId": work_id})
    runner.send_work_command(CommandKind.START_WORK, work_id, {})
    if integration.conflict:
        advice = (
            "`cancel_work` this WorkItem, and `plan` one that resolves the conflict. Started with "
            "`worktree`, it has all the results, with conflict markers."
        )
        reason = f"{integration.conflict} {advice}"
        runner.send_work_command(CommandKind.BLOCK_WORK, work_id, {"reason": reason})
        return
    item = batch.state.get_work_item(group_id, work_id)
    artifact_ids = []
    for name, media_type, blob in integration.files:
        artifact = runner.signer.sign_artifact(
            runner.record, item, name, blob, media_type=media_type
        )
        artifact_ids.append(artifact["artifactId"])
        payload = {"name": name, "artifact": artifact}
        runner.send_work_command(CommandKind.PUBLISH_ARTIFACT, work_id, payload)
    result = {"artifactIds": artifact_ids, "evidence": _sign_evidence(runner, item, integration)}
    runner.send_work_command(CommandKind.SUBMIT_WORK, work_id, result)


def plan_submission(
    items: Sequence[WorkItem], work_id: str, stale_artifacts: Collection[ArtifactRef] = ()
) -> list[CommandSpec]:
    """Return the Coordinator's Commands that accept the integration `work_id` and submit it."""
    [integration] = [item for item in items if item.id == work_id]
    other_work = [item for item in items if not is_integration(item)]
    # The integrated commit replaces the commit of each WorkItem.
    hashes = {
        ref.hash
        for ref in list_effective_artifacts(other_work)
        if not is_generated_type(ref.media_type) and ref not in stale_artifacts
    }
    hashes.update(ref.hash for ref in integration.artifacts)
    return [
        (CommandKind.ACCEPT_RESULT, {"workItemId": work_id}),
        (CommandKind.SUBMIT_MISSION, {"artifactHashes": sorted(hashes)}),
    ]


def is_generated_type(media_type: str) -> bool:
    """Return whether `media_type` is that of an Artifact that describes or checks a commit."""
    return media_type in (MANIFEST_MEDIA_TYPE, PACK_MEDIA_TYPE, REPORT_MEDIA_TYPE, LOG_MEDIA_TYPE)


def _sign_evidence(
    runner: SystemAgent, item: WorkItem, integration: Integration
) -> list[JsonObject]:
    manifest, _, report, *_ = (file.blob[0] for file in integration.files)
    sign = runner.signer.sign_evidence
    criterion_ids = [criterion.criterion_id for criterion in item.contract.acceptance_criteria]
    method = "Computed the manifest from the commit's objects."
    return [
        sign(item, "artifact_integrity", criterion_ids, method, artifact_hashes=[manifest]),
        *(
            sign(
                item,
                "deterministic_test",
                [_CRITERION_ID],
                check.summary[-4000:],
                result="passed" if check.has_passed else "failed",
                artifact_hashes=[report, check.log_hash],
            )
            for check in integration.checks
        ),
    ]
