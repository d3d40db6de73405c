"""The `work` tool."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import MissionRef, Reason, RunRef, WorkRef
from missiondeck.agents.results import CommandResult
from missiondeck.agents.session import CommandDraft
from missiondeck.common.filesystem import open_regular_file
from missiondeck.common.timestamps import SECONDS_PER_HOUR
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.amounts import normalize_budget
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import ArtifactRecord, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetDimension, DeclineReason
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import MediumText
from missiondeck.missions.service.tokens import TokenBearer, issue_token
lazy from missiondeck.bridge.git.packages import StoredFile
lazy from missiondeck.bridge.git.results import store_result
lazy from missiondeck.bridge.git.worktrees import (
    find_worktree,
    get_workspace_directory,
    prepare_worktree,
)
lazy from missiondeck.git.paths import format_path
lazy from missiondeck.review.project.origins import FileOrigin, OriginKey, build_origin
lazy from missiondeck.review.project.run_changes import begin_run, delete_baseline, end_run
lazy from missiondeck.review.project.run_reports import RunReport

_RUN_ENDING_KINDS = (CommandKind.CHECKPOINT_WORK, CommandKind.BLOCK_WORK, CommandKind.FAIL_WORK)

LifetimeSeconds = Annotated[int, Field(description="Lifetime of the lease or token, in seconds.")]
FilePaths = Annotated[
    Sequence[str], Field(description="Paths of files in the project. Directories are not accepted.")
]
ProgressNote = Annotated[str, Field(description="What is done, and where to resume.")]
UsesWorktree = Annotated[
    bool, Field(description="Work in a git worktree of your own; `submit` takes all of it.")
]
EvidenceText = Annotated[MediumText, Field(description="What you ran or checked, and the outcome.")]
ProofPaths = Annotated[
    Sequence[str], Field(description="Files that support `evidence`, such as a test log.")
]
RemovedPaths = Annotated[
    Sequence[str], Field(description="Paths to drop from the previous result, in rework.")
]
EvidenceMethod = Annotated[
    Literal["deterministic_test", "schema_validation", "business_rule", "policy_check"],
    Field(description="The kind of check that `evidence` describes."),
]


@dataclass(frozen=True)
class StartResult(CommandResult):
    run: str
    lease_expires_at: str
    worktree: str | None
    # The files of `worktree` that contain conflict markers.
    conflicts: list[str] | None


@dataclass(frozen=True)
class PublishResult(CommandResult):
    artifacts: list[str]


@dataclass(frozen=True)
class ProposeResult(CommandResult):
    proposal: str


@dataclass(frozen=True)
class TokenResult:
    token: str
    expires_at: str


class WorkerOperations(AgentContext):
    """Execute a WorkItem: `accept` the offer, `start` a run, do the work, `submit` the files."""

    @expose_operation("accept")
    @run_in_thread
    def accept(self, work: WorkRef) -> CommandResult:
        """Accept a WorkItem that was offered to you. You become its holder."""
        work_id = refs.parse_work_ref(work)
        return self._send_commands(work_id, (CommandKind.ACCEPT_OFFER, {"workItemId": work_id}))

    @expose_operation("decline")
    @run_in_thread
    def decline(
        self,
        work: WorkRef,
        *,
        reason: Annotated[DeclineReason, Field(description="Why you cannot commit to it.")],
        detail: Annotated[str, Field(description="What the Coordinator should know.")] = "",
    ) -> CommandResult:
        """Decline an offer. The WorkItem becomes open once every candidate has declined."""
        work_id = refs.parse_work_ref(work)
        payload = {"workItemId": work_id, "reason": reason, "detail": detail or None}
        return self._send_commands(work_id, (CommandKind.DECLINE_OFFER, payload))

    @expose_operation("start")
    @run_in_thread
    def start(
        self,
        work: WorkRef,
        *,
        seconds: LifetimeSeconds = SECONDS_PER_HOUR,
        worktree: UsesWorktree = False,
    ) -> StartResult:
        """Start a run of work that you hold. Later calls take its `run`; `next` also lists it."""
        work_id, session = refs.parse_work_ref(work), self.session
        payload = {
            "workItemId": work_id,
            "ownershipEpoch": session.get_ownership_epoch(work_id),
            "leaseSeconds": seconds,
        }
        terms = self._get_mission(work_id).git
        # Before the run starts, so that a failure leaves no run, and a restart continues in it.
        own_worktree = None
        if worktree or (terms and find_worktree(self.workspace, work_id)):
            own_worktree = prepare_worktree(self.workspace, self._get_work_item(work_id))
        events = session.send_commands(work_id, (CommandKind.START_WORK, payload))
        if own_worktree is None:
            begin_run(self.workspace, work_id, terms)
        session.send_heartbeat(check_load=True)
        start_event = events[-1]
        return StartResult.from_events(
            work_id,
            events,
            run=refs.format_run_ref(work_id, start_event["sequence"]),
            lease_expires_at=start_event["payload"]["executionLeaseExpiresAt"],
            worktree=own_worktree and str(get_workspace_directory(self.workspace, own_worktree)),
            conflicts=own_worktree
            and (list(map(format_path, own_worktree.conflict_paths)) or None),
        )

    @expose_operation("submit")
    @run_in_thread
    def submit(
        self,
        run: RunRef,
        *,
        evidence: EvidenceText,
        files: FilePaths = (),
        proof: ProofPaths = (),
        method: EvidenceMethod = "deterministic_test",
        artifacts: Annotated[
            Sequence[str], Field(description="Artifact ids from `publish` to include.")
        ] = (),
        remove: RemovedPaths = (),
    ) -> CommandResult:
        """Submit the result and end the run. In rework, the earlier files are carried over.

        A worktree needs no `files`. Elsewhere in git, name a deleted file in `files` too.
        """
        lease_fields = self._get_lease_fields(run)
        item = self._get_work_item(lease_fields["workItemId"])
        files, proof = self._locate_files(item, files), self._locate_files(item, proof)
        published_names = self._list_published_names(item, artifacts)
        removed_names = list(dict.fromkeys(map(self._get_artifact_name, remove)))
        commit = (
            store_result(
                self.workspace,
                item,
                list(map(self._resolve_project_path, files)),
                published_names,
                removed_names,
            )
            if self._get_mission(item.id).git
            else None
        )
        deleted_names = commit.deleted_names if commit else []
        files = [path for path in files if self._get_artifact_name(path) not in deleted_names]
        new_artifacts = self._store_artifacts(
            item, [*files, *proof], commit.files if commit else ()
        )
        if not (new_artifacts or artifacts or remove):
            raise CommandRejectedError(
                "WORK_CONTRACT_INCOMPLETE",
                f"The result of {run} has no files. Pass at least one path in `files`.",
            )
        _require_unique_names([*new_artifacts, *published_names])
        signed_evidence = self.session.signer.sign_evidence(
            item,
            method,
            [criterion.criterion_id for criterion in item.contract.acceptance_criteria],
            evidence,
            artifact_hashes=[
                new_artifacts[self._get_artifact_name(path)]["contentHash"] for path in proof
            ],
        )
        payload = lease_fields | {
            "artifactIds": [*artifacts, *_list_artifact_ids(new_artifacts)],
            "removedPaths": (commit.obsolete_names if commit else removed_names) or None,
            "evidence": [signed_evidence],
        }
        return self._end_run(
            lease_fields,
            *_build_publish_commands(lease_fields, new_artifacts),
            (CommandKind.SUBMIT_WORK, payload),
            origins=self._build_origins(new_artifacts, files, proof),
            removed_paths=[*removed_names, *deleted_names],
        )

    @expose_operation("publish")
    @run_in_thread
    def publish(self, run: RunRef, *, files: FilePaths) -> PublishResult:
        """Store files as Artifacts without ending the run."""
        lease_fields = self._get_lease_fields(run)
        item = self._get_work_item(lease_fields["workItemId"])
        files = self._locate_files(item, files)
        if not (new_artifacts := self._store_artifacts(item, files)):
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED", "`files` is empty. Pass at least one path to publish."
            )
        drafts = _build_publish_commands(lease_fields, new_artifacts)
        report = RunReport(origins=self._build_origins(new_artifacts, files))
        events = self._send_with_report(item.id, drafts, report)
        artifact_ids = _list_artifact_ids(new_artifacts)
        return PublishResult.from_events(item.id, events, artifacts=artifact_ids)

    @expose_operation("renew")
    @run_in_thread
    def renew(self, run: RunRef, *, seconds: LifetimeSeconds = SECONDS_PER_HOUR) -> CommandResult:
        """Extend a run's lease before it expires."""
        return self._send_run_command(CommandKind.RENEW_LEASE, run, leaseSeconds=seconds)

    @expose_operation("record_usage")
    @run_in_thread
    def record_usage(
        self,
        run: RunRef,
        *,
        usage: Annotated[
            dict[BudgetDimension, int],
            BeforeValidator(normalize_budget),
            Field(description="Amounts used since your last report."),
        ],
    ) -> CommandResult:
        """Charge your usage to the budgets of the WorkItem, its Mission and any parent Missions."""
        nonzero_usage = {dimension: amount for dimension, amount in usage.items() if amount}
        return self._send_run_command(
            CommandKind.RECORD_USAGE, run, usageDelta=nonzero_usage or usage
        )

    @expose_operation("checkpoint")
    @run_in_thread
    def checkpoint(self, run: RunRef, *, progress: ProgressNote) -> CommandResult:
        """Save your progress and end the run. You keep the WorkItem and can `start` it again."""
        return self._send_run_command(CommandKind.CHECKPOINT_WORK, run, checkpoint=progress)

    @expose_operation("block")
    @run_in_thread
    def block(self, run: RunRef, *, reason: Reason, progress: ProgressNote = "") -> CommandResult:
        """End the run because you cannot continue. The Coordinator and the owner are notified."""
        return self._send_run_command(
            CommandKind.BLOCK_WORK, run, reason=reason, checkpoint=progress or None
        )

    @expose_operation("fail")
    @run_in_thread
    def fail(self, run: RunRef, *, reason: Reason) -> CommandResult:
        """End the run and mark the WorkItem as failed."""
        item = self._get_work_item(refs.parse_run_ref(run)[0])
        report = self.session.signer.sign_failure_report(item, reason)
        return self._send_run_command(CommandKind.FAIL_WORK, run, reason=reason, evidence=[report])

    @expose_operation("token")
    @run_in_thread
    def token(
        self,
        run: RunRef,
        *,
        resource: Annotated[str, Field(description="A resource that the contract allows.")],
        operations: Annotated[Sequence[str], Field(description="The operations to allow on it.")],
        seconds: LifetimeSeconds = 300,
    ) -> TokenResult:
        """Get a short-lived capability token. Send it only to the resource, never in a Message."""
        session_fields = {"agentId": self.session.agent_id, "sessionEpoch": self.session.epoch}
        bearer = TokenBearer.parse_document(self._get_lease_fields(run) | session_fields)
        token = issue_token(self.workspace.authority, bearer, resource, operations, seconds)
        return TokenResult(token.encoded, token.expires_at)

    @expose_operation("propose")
    @run_in_thread
    def propose(self, mission: MissionRef, brief: WorkBrief) -> ProposeResult:
        """Propose a WorkItem. It is created only if the Coordinator authorizes it."""
        mission_record = self._get_mission(refs.parse_mission_ref(mission))
        proposal_id = ids.generate_id("proposal")
        payload = {
            "proposalId": proposal_id,
            "contract": refs.build_work_contract(brief, mission_record),
        }
        events = self.session.send_commands(mission_record.id, (CommandKind.PROPOSE_WORK, payload))
        proposal_ref = refs.format_proposal_ref(proposal_id)
        return ProposeResult.from_events(mission_record.id, events, proposal=proposal_ref)

    def _get_lease_fields(self, run_ref: str) -> JsonObject:
        return self.session.get_lease_fields(*refs.parse_run_ref(run_ref))

    def _send_run_command(
        self, kind: CommandKind, run_ref: str, **payload: object
    ) -> CommandResult:
        lease_fields = self._get_lease_fields(run_ref)
        draft = (kind, lease_fields | payload)
        if kind in _RUN_ENDING_KINDS:
            return self._end_run(lease_fields, draft)
        return self._send_commands(lease_fields["workItemId"], draft)

    def _end_run(
        self,
        lease_fields: JsonObject,
        *drafts: CommandDraft,
        origins: tuple[FileOrigin, ...] = (),
        removed_paths: Sequence[str] = (),
    ) -> CommandResult:
        """Send `drafts`, with a report of the files that changed during the run."""
        work_id = lease_fields["workItemId"]
        terms, changes = self._get_mission(work_id).git, None
        if not (terms and find_worktree(self.workspace, work_id)):
            changes = end_run(self.workspace, work_id, terms, removed_paths)
        events = self._send_with_report(work_id, drafts, RunReport(origins=origins, run=changes))
        delete_baseline(self.workspace, work_id)
        return CommandResult.from_events(work_id, events)

    def _send_with_report(
        self, work_id: str, drafts: Sequence[CommandDraft], report: RunReport
    ) -> list[JsonObject]:
        """Send `drafts`, the last of which signs the hash of `report` unless that is empty."""
        if not (report.origins or report.run):
            return self.session.send_commands(work_id, *drafts)
        note, (kind, payload) = report.build_note(work_id), drafts[-1]
        last_draft = (kind, {**payload, "reportHash": note.name})
        return self.session.send_commands(work_id, *drafts[:-1], last_draft, notes=[note])

    def _build_origins(
        self, artifacts: dict[str, JsonObject], files: Sequence[str], proof: Sequence[str] = ()
    ) -> tuple[FileOrigin, ...]:
        origins = {}
        # A path in both lists is part of the result, so `files` is last.
        for path, is_proof in (dict.fromkeys(proof, True) | dict.fromkeys(files, False)).items():
            real_path, name = self._resolve_project_path(path)
            key = OriginKey(artifacts[name]["contentHash"], name)
            origins[name] = build_origin(self.workspace, key, real_path, is_proof=is_proof)
        return tuple(origins.values())

    def _list_published_names(self, item: WorkItem, artifact_ids: Sequence[str]) -> list[str]:
        with self.workspace.authority.read_state() as state:
            records = [state.get_record(ArtifactRecord, item.group_id, id_) for id_ in artifact_ids]
        return [record.ref.name for record in records if record]

    def _locate_files(self, item: WorkItem, paths: Sequence[str]) -> Sequence[str]:
        """Resolve `paths` in the worktree of `item`, if the caller's directory is outside it."""
        if not paths or not self._get_mission(item.id).git:
            return paths
        worktree = find_worktree(self.workspace, item.id)
        if worktree is None or self.directory.is_relative_to(worktree.path):
            return paths
        directory = get_workspace_directory(self.workspace, worktree)
        return [str(directory / path) for path in paths]

    def _get_artifact_name(self, path: str) -> str:
        return self._resolve_project_path(path).name

    def _store_artifacts(
        self, item: WorkItem, paths: Sequence[str], stored_files: Sequence[StoredFile] = ()
    ) -> dict[str, JsonObject]:
        """Stream the files at `paths` into the blob store; return signed Artifacts by name."""
        workspace, session = self.workspace, self.session
        with workspace.store.begin_read() as queries:
            producer = session.require_current_epoch(queries)
        artifacts = {}
        for path, name in dict.fromkeys(map(self._resolve_project_path, paths)):
            if name in artifacts:
                raise CommandRejectedError(
                    "SCHEMA_VALIDATION_FAILED",
                    f"Two worktrees supply {name}, one of them as {path}. Name only one version.",
                )
            descriptor, _ = open_regular_file(path, follow_symlinks=False)
            with open(descriptor, "rb") as file:
                blob = workspace.blobs.put_blob(file)
            artifacts[name] = session.signer.sign_artifact(producer, item, name, blob)
        for name, media_type, blob in stored_files:
            _require_unique_names([*artifacts, name])
            artifacts[name] = session.signer.sign_artifact(
                producer, item, name, blob, media_type=media_type
            )
        return artifacts


def _require_unique_names(names: Iterable[str]) -> None:
    """Reject two versions of one file: `artifact` reads by name, and would return only one."""
    for name, count in Counter(names).items():
        if count > 1:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"The result contains {count} versions of {name}; the limit is 1. "
                "Remove the id of the earlier version from `artifacts`.",
            )


def _list_artifact_ids(artifacts: dict[str, JsonObject]) -> list[str]:
    return [artifact["artifactId"] for artifact in artifacts.values()]


def _build_publish_commands(
    lease_fields: JsonObject, artifacts: dict[str, JsonObject]
) -> list[CommandDraft]:
    return [
        (CommandKind.PUBLISH_ARTIFACT, lease_fields | {"name": name, "artifact": artifact})
        for name, artifact in artifacts.items()
    ]
