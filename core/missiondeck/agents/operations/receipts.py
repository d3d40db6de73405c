"""The `receipts` tool. The receipts package is imported lazily: most calls do not use it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import Limit
from missiondeck.agents.session import build_non_member_error
from missiondeck.errors import convert_to_incomplete
from missiondeck.missions.domain.records import Membership, Mission
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
lazy from missiondeck.bridge.mission_goals import read_mission_goals
lazy from missiondeck.bridge.mission_receipts import (
    MissionReceiptGenerator,
    get_receipts_directory,
    share_receipt,
)
lazy from missiondeck.bridge.questions import record_emitted_question
lazy from missiondeck.common.discovery import discover_files
lazy from missiondeck.receipts.emit import emit
lazy from missiondeck.receipts.generated import is_generated_id
lazy from missiondeck.receipts.index import ReceiptIndex
lazy from missiondeck.receipts.records import Receipt
lazy from missiondeck.receipts.saving import save

GoalMissionRef = Annotated[
    str | None, Field(description="The id of the Mission whose goal hash the receipts carry.")
]


@dataclass(frozen=True)
class ReceiptInfo:
    id: str
    trust: str
    producer: str | None
    payload_schema: str | None
    parents: list[str]
    # Set for a receipt that missiondeck generated for a WorkItem.
    work: str | None
    # Whether the receipt is trusted, but differs from the digest that a child cites.
    suspect: bool


@dataclass(frozen=True)
class ReceiptsListResult:
    receipts: list[ReceiptInfo]
    problems: list[str]
    # Whether `limit` left earlier receipts or further problems out.
    truncated: bool


@dataclass(frozen=True)
class ReceiptsEmitResult:
    receipt: str
    file: str


class ReceiptOperations(AgentContext):
    """Read and write receipts: typed evidence that cites its parents by digest.

    A broken chain under a Mission's goal makes the Mission's review no-go. A `needs_human` status
    there is a question to the owner, whose answer arrives as a need.
    """

    @expose_operation("receipts_list", read_only=True)
    @run_in_thread
    def receipts_list(
        self, *, mission: GoalMissionRef = None, limit: Limit = 50
    ) -> ReceiptsListResult:
        """List the latest receipts with their trust, and the root cause of each broken chain."""
        mission_record = self._find_goal_mission(mission)
        index = self._build_receipt_index(mission_record)
        goal_hash = mission_record.goal_hash if mission_record else None
        receipts = index.list_goal_receipts(goal_hash) if goal_hash else index.list_receipts()
        hidden_goals = self._find_hidden_goals()
        receipts = [entry for entry in receipts if not _list_goals(entry) & hidden_goals.keys()]
        problems = [
            problem
            for problem in index.problems(goal_hash)
            if problem.goal_hashes.isdisjoint(hidden_goals)
        ]
        if mission_record:
            view = self.workspace.get_view(mission_record.id)
            [assessment] = index.assess_goals(read_mission_goals(self.workspace, [view]))
            problems = [
                *assessment.questions,
                *assessment.problems,
                *assessment.completion_problems,
            ]
        return ReceiptsListResult(
            receipts=[_build_receipt_info(index, receipt) for receipt in receipts[-limit:]],
            problems=[problem.reason for problem in problems[:limit]],
            truncated=max(len(receipts), len(problems)) > limit,
        )

    @expose_operation("receipts_emit")
    @run_in_thread
    def receipts_emit(
        self,
        *,
        payload: Annotated[
            dict[str, Any], Field(description='A JSON object whose "schema" key names its type.')
        ],
        mission: GoalMissionRef = None,
        parents: Annotated[Sequence[str], Field(description="Ids of the receipts to cite.")] = (),
        receipt: Annotated[
            str | None, Field(description="The id of the new receipt. Default: generated.")
        ] = None,
        out: Annotated[
            str | None,
            Field(description="A .jsonl log or a new .json file. Default: receipts/AGENT.jsonl"),
        ] = None,
    ) -> ReceiptsEmitResult:
        """Create a receipt for `payload` that cites `parents` by digest, and save it."""
        agent_name, mission_record = self._require_name(), self._find_goal_mission(mission)
        default_path = self._project_root / "receipts" / f"{agent_name}.jsonl"
        output_path = str(self._resolve_path(out or str(default_path)))
        if mission_record:
            self._write_mission_receipts(mission_record.id)
        index = self._build_receipt_index(mission_record)
        self._require_own_receipts(index, receipt, parents)
        envelope = emit(
            index,
            payload,
            producer=agent_name,
            parents=parents,
            receipt_id=receipt,
            goal_hash=mission_record.goal_hash if mission_record else None,
        )
        save(output_path, envelope)
        receipt_id = json.loads(envelope)["receipt_id"]
        with convert_to_incomplete(
            f"Receipt {receipt_id} is saved in {output_path}, but not in the workspace's store",
            "Do not emit it again. Report it in a Message.",
            receipt=receipt_id,
        ):
            if self.has_workspace:
                share_receipt(self.workspace, envelope)
                record_emitted_question(self.workspace, envelope)
        return ReceiptsEmitResult(receipt_id, output_path)

    def _find_goal_mission(self, mission_ref: str | None) -> Mission | None:
        if not mission_ref:
            return None
        mission, _ = self._get_readable_mission(refs.parse_mission_ref(mission_ref))
        return mission

    def _find_hidden_goals(self) -> dict[str, str]:
        """Map the goal hash of each Mission that the Agent may not read to the Mission's id."""
        if self.name is None or not self.has_workspace:
            return {}
        with self.workspace.authority.read_state() as state:
            memberships = state.list_records(Membership, None, [ids.build_agent_id(self.name)])
            missions = state.list_records(Mission, None)
        group_ids = {member.group_id for member in memberships if member.state != "ended"}
        return {
            mission.goal_hash: mission.id
            for mission in missions
            if mission.group_id not in group_ids
        }

    def _require_own_receipts(
        self, index: ReceiptIndex, receipt_id: str | None, parent_ids: Sequence[str]
    ) -> None:
        """Raise if a receipt with `receipt_id` and `parent_ids` could affect another Group."""
        if receipt_id and is_generated_id(receipt_id):
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"The id {receipt_id} is reserved for a Mission's generated receipt. Use another.",
            )
        related = list(filter(None, map(index.get_receipt, parent_ids)))
        if receipt_id:
            related += index.list_children(receipt_id)  # They cite it as a missing parent.
        hidden_goals = self._find_hidden_goals() if related else {}
        for goal_hash in (goal_hash for entry in related for goal_hash in _list_goals(entry)):
            if goal_hash in hidden_goals:
                raise build_non_member_error(self._require_name(), hidden_goals[goal_hash])

    def _build_receipt_index(self, mission: Mission | None) -> ReceiptIndex:
        """Index the project's receipt files, and the generated receipts of `mission`."""
        directories = [self._project_root]
        if self.has_workspace:
            directories.append(get_receipts_directory(self.workspace))
        index = ReceiptIndex(root=self._project_root)
        index.update(discover_files(directories).receipt_files)
        if mission:
            generator = MissionReceiptGenerator(self.workspace)
            index.set_jsonl_source(mission.id, generator.generate_jsonl(mission.id))
        return index


def _list_goals(receipt: Receipt) -> set[str]:
    return {copy.goal_hash for copy in receipt.copies if copy.goal_hash}


def _build_receipt_info(index: ReceiptIndex, receipt: Receipt) -> ReceiptInfo:
    primary_copy, work_ref = receipt.primary_copy, None
    is_generated = (primary_copy.payload_schema or "").startswith("missiondeck.")
    if receipt.trust == "trusted" and is_generated:
        work_id = index.read_document(primary_copy)["payload"].get("work_item_id")
        work_ref = refs.format_work_ref(work_id) if isinstance(work_id, str) else None
    return ReceiptInfo(
        id=receipt.key,
        trust=receipt.trust,
        producer=primary_copy.producer,
        payload_schema=primary_copy.payload_schema,
        parents=[parent_id for parent_id, *_ in receipt.parent_refs],
        work=work_ref,
        suspect=index.is_suspect(receipt),
    )
