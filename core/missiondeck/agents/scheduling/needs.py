"""The needs of one Agent in one Group. A need is something that requires the Agent's action.

Needs are derived from the Group's state on every read, and reading consumes nothing, so an Agent
gets the same needs after a crash. The cost depends on the needs and on the changed WorkItems.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from missiondeck.agents.group_queue import GroupQueue
from missiondeck.agents.refs import format_proposal_ref, format_run_ref, format_work_ref
from missiondeck.agents.work_index import WorkIndex
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keyring import Keyring
from missiondeck.missions.domain.approvals import can_execute
from missiondeck.missions.domain.records import (
    UNRESOLVED_WORK_STATES,
    Membership,
    Message,
    Mission,
    Proposal,
    QuestionRecord,
    WorkItem,
)
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.question_texts import load_question
from missiondeck.missions.service.signer import verify_salted_text
from missiondeck.missions.storage.queries import Queries

type NeedKind = Literal[
    "directive",
    "mention",
    "answer",
    "context",
    "revise",
    "plan",
    "proposal",
    "assign",
    "verify",
    "blocked",
    "failed",
    "stranded",
    "child",
    "submit",
    "offer",
    "start",
    "continue",
]

_ADVICE_BY_KIND: dict[NeedKind, str] = {
    "directive": "The owner wrote this. Act on it, then `post` with `answers` set to this id.",
    "mention": "`post` a reply with `answers` set to this id, or `ack` it.",
    "answer": "The owner answered this question. Act on the answer, then `ack` this need.",
    "context": "Call `context` on the Mission, and check its WorkItems before you offer any.",
    "revise": (
        "If you work alone, `begin` again. "
        "Otherwise `plan` a new WorkItem whose `supersedes` names the one to change; files that it "
        "does not submit or `remove` are kept. Or `post` why no change is needed, "
        "and `submit_mission`."
    ),
    "plan": (
        "If you work alone, call `begin` of the tool `solo`. Otherwise `show` the Mission, then "
        "`plan` WorkItems, with these criterion ids in `covers` and a Worker in `to`."
    ),
    "proposal": "`authorize` the proposal, or `ack` this need to ignore it.",
    "assign": "`offer` the WorkItem to a Worker, `create_child` for it, or `cancel_work`.",
    "verify": "`show` the WorkItem and read its files, then `verify` it or `reject` it.",
    "blocked": "Resolve the cause and `unblock` it, or `cancel_work`. To wait, `ack` this need.",
    "failed": "`offer` the WorkItem again, or `cancel_work` and `plan` a replacement.",
    "stranded": "The WorkItem can never start. `cancel_work`, and `plan` a replacement if needed.",
    "child": "`review_child`, then `approve_child` or `request_changes`.",
    "submit": "`submit_mission`, unless more work is needed.",
    "offer": (
        "`show` the WorkItem, then `accept` or `decline` it. `context` has the earlier decisions."
    ),
    "start": "`start` the WorkItem, do the work, then `submit` the files with the returned `run`.",
    "continue": "Finish this run and `submit`; or `checkpoint`, `block` or `fail` it.",
}


@dataclass(frozen=True)
class Need:
    # Includes the subject's revision, so that acknowledging a need never hides a later one.
    id: str
    kind: NeedKind
    mission: str
    text: str
    advice: str
    work: str | None = None
    run: str | None = None
    # The Message's author, the WorkItem's holder, the proposer or the owner.
    by: str | None = None
    proposal: str | None = None


@dataclass(frozen=True)
class AcknowledgementCursor:
    """What an Agent has acknowledged in one Group."""

    # Every Message up to and including this sequence is acknowledged.
    message_sequence: int = 0
    # The acknowledged needs that `message_sequence` does not cover.
    need_ids: frozenset[str] = frozenset()

    @classmethod
    def from_json(cls, document: object) -> Self:
        """Parse `document`. A missing or malformed cursor acknowledges nothing."""
        match document:
            case {"through": int(message_sequence), "aside": list(need_ids)}:
                return cls(message_sequence, frozenset(map(str, need_ids)))
        return cls()

    def to_json(self) -> JsonObject:
        return {"through": self.message_sequence, "aside": sorted(self.need_ids)}


@dataclass
class GroupNeeds:
    """Derives needs lazily. Iterate only while the transaction of `queries` is open."""

    queries: Queries
    mission: Mission
    membership: Membership
    queue: GroupQueue
    work_index: WorkIndex
    cursor: AcknowledgementCursor
    owner_keys: Keyring
    now: str

    @property
    def is_coordinator(self) -> bool:
        return self.mission.coordinator.agent_id == self.membership.id

    def iter_needs(self) -> Iterator[Need]:
        """Yield all needs in priority order, including those in `cursor.need_ids`."""
        for _, need in self.iter_message_needs():
            # A directive on the whole Mission reaches a Worker only in results, as information.
            if need.kind != "directive" or need.work or self.is_coordinator:
                yield need
        yield from self.iter_state_needs()

    def iter_message_needs(self) -> Iterator[tuple[int, Need]]:
        """Yield the sequence and the need of each directive or mention after the cursor."""
        after_sequence = max(self.cursor.message_sequence, self.membership.visible_after)
        for sequence, message_id in self.queue.messages:
            if sequence > after_sequence and (need := self._find_message_need(message_id)):
                yield sequence, need

    def iter_state_needs(self) -> Iterator[Need]:
        """Yield the needs that follow from the state of the Mission and its WorkItems."""
        mission = self.mission
        if self.is_coordinator and mission.coordinator.epoch > 1:
            text = f"You are the new Coordinator of {mission.title}."
            yield self._build_need("context", mission.coordinator.epoch, text)
        yield from self._iter_answer_needs()
        if mission.state == "awaiting_approval" and "mission_owner" in self.membership.roles:
            yield self._build_need("child", mission.revision, mission.title)
        if mission.state != "active":
            return
        if self.is_coordinator:
            yield from self._iter_coordinator_needs()
        # The owner's keys decide whether an execution approval is valid.
        candidates = self.work_index.get_candidates(self.queries, ("worker", self.owner_keys))
        yield from candidates.iter_needs(
            self.queries, self.now, self.queue.due_times, self._find_worker_need
        )

    def build_message_need_ids(self, sequence: int) -> tuple[str, str]:
        """Return both ids that the need for the Message at `sequence` can have."""
        return self._build_need_id("directive", sequence), self._build_need_id("mention", sequence)

    def _find_message_need(self, message_id: str) -> Need | None:
        group_id = self.mission.group_id
        message = self.queries.get_record(Message, group_id, message_id)
        if message is None or message.state in ("retracted", "redacted"):
            return None
        item = None
        if message.conversation_id != ids.build_conversation_id(group_id):
            work_id = ids.build_work_item_id(group_id, ids.shorten_id(message.conversation_id))
            item = self.queries.get_record(WorkItem, group_id, work_id)
        is_directive = message.author.type == "human"
        if is_directive and not self.is_coordinator:
            is_holder = item.holder == self.membership.id if item else self._holds_work()
            if not is_holder:
                return None
        content_hash = message.versions[-1]
        return self._build_need(
            "directive" if is_directive else "mention",
            message.sequence,
            verify_salted_text(self.queries.get_text(content_hash), content_hash) or "",
            work=format_work_ref(item.id) if item else None,
            by=ids.shorten_id(message.author.id),
        )

    def _holds_work(self) -> bool:
        states = ("queued", "active", "blocked")
        items = self.queries.list_records(WorkItem, self.mission.group_id, states)
        return any(item.holder == self.membership.id for item in items)

    def _iter_answer_needs(self) -> Iterator[Need]:
        """Yield each answer to the Agent. The Coordinator gets those whose asker is no member."""
        group_id = self.mission.group_id
        for record in self.queries.list_records(QuestionRecord, group_id, ["answered"]):
            asker = self.queries.get_record(Membership, group_id, ids.build_agent_id(record.asker))
            has_recipient = asker is not None and asker.state != "ended"
            if asker == self.membership or (self.is_coordinator and not has_recipient):
                question = load_question(self.queries, record)
                text = f"Question: {question.text}\nAnswer: {question.answer}"
                yield self._build_need("answer", question.sequence, text)

    def _iter_coordinator_needs(self) -> Iterator[Need]:
        mission, group_id = self.mission, self.mission.group_id
        request_sequence = self.queue.change_request_sequence
        # A change request stays pending until a WorkItem is planned after it.
        is_request_pending = request_sequence > 0 and not self.queries.has_records(
            WorkItem, group_id, (*UNRESOLVED_WORK_STATES, "verified"), request_sequence
        )
        if mission.change_request and is_request_pending:
            feedback, owner_name = mission.change_request.feedback, ids.shorten_id(mission.owner.id)
            yield self._build_need("revise", request_sequence, feedback, by=owner_name)
        candidates = self.work_index.get_candidates(self.queries, "coordinator")
        yield from candidates.iter_needs(
            self.queries, self.now, self.queue.due_times, self._find_coordinator_need
        )
        proposals = self.queries.list_records(Proposal, group_id, ["open"])
        yield from map(self._build_proposal_need, proposals)
        if is_request_pending or self.queries.has_records(
            WorkItem, group_id, UNRESOLVED_WORK_STATES
        ):
            return
        unmet_criteria = [
            f"{criterion.criterion_id}: {criterion.description}"
            for criterion in mission.criteria
            if criterion.criterion_id not in self.queue.met_criterion_ids
        ]
        if unmet_criteria:
            text = f"{mission.title}. Unmet criteria: {'; '.join(unmet_criteria)}"
            yield self._build_need("plan", mission.revision, text)
        else:
            text = f"{mission.title}: all work is verified."
            yield self._build_need("submit", mission.revision, text)

    def _build_proposal_need(self, proposal: Proposal) -> Need:
        text = proposal.contract.goal
        if (change_source := proposal.change_source) and proposal.supersedes:
            text = f"{change_source.path} changed after it was pinned. Pin it again: {text}"
        return self._build_need(
            "proposal",
            proposal.sequence,
            text,
            by=ids.shorten_id(proposal.proposer_id),
            proposal=format_proposal_ref(proposal.id),
        )

    def _find_coordinator_need(self, item: WorkItem) -> Need | None:
        cancelled_names = [
            dependency.name
            for dependency in self._iter_dependencies(item)
            if dependency.state == "cancelled"
        ]
        if cancelled_names:
            text = f"It depends on cancelled work: {', '.join(cancelled_names)}."
            return self._build_work_need("stranded", item, text)
        match item.state:
            case "open":
                text = "\n".join(filter(None, (item.contract.goal, item.reason)))
                return self._build_work_need("assign", item, text)
            case "offered" if (item.offer_expires_at or "") <= self.now:
                return self._build_work_need("assign", item, "The offer expired.")
            case "queued" | "active" if not item.has_live_holder(self.now):
                return self._build_work_need("assign", item, "The holder's lease expired.")
            case "submitted":
                return self._build_work_need("verify", item, item.contract.goal)
            case "blocked" | "failed" if not item.child_id:
                return self._build_work_need(item.state, item, item.reason or "")
        return None

    def _find_worker_need(self, item: WorkItem) -> Need | None:
        text = item.contract.goal
        failure_sequence, failure_reason = self.queue.last_failures.get(item.id, (0, ""))
        if failure_sequence > self.membership.visible_after:
            text += f"\nThe last attempt failed: {failure_reason}"
        if self.membership.id in item.candidates and (item.offer_expires_at or "") > self.now:
            return self._build_work_need("offer", item, text)
        if item.holder != self.membership.id or item.state not in ("queued", "active"):
            return None
        if item.lease and item.lease.expires_at > self.now and item.id in self.queue.run_sequences:
            run = format_run_ref(item.id, self.queue.run_sequences[item.id])
            return self._build_work_need("continue", item, text, run=run)
        if not self._can_start(item):
            return None
        if item.checkpoint:
            text += f"\nLast checkpoint: {item.checkpoint}"
        return self._build_work_need("start", item, text)

    def _can_start(self, item: WorkItem) -> bool:
        return (
            (item.ownership_expires_at or "") > self.now
            and all(dependency.state == "verified" for dependency in self._iter_dependencies(item))
            and can_execute(item, self.owner_keys, self.now)
        )

    def _iter_dependencies(self, item: WorkItem) -> Iterator[WorkItem]:
        for work_id in item.depends_on:
            yield DomainState(self.queries).get_work_item(item.group_id, work_id)

    def _build_work_need(
        self, kind: NeedKind, item: WorkItem, text: str, run: str | None = None
    ) -> Need:
        return self._build_need(
            kind,
            f"{item.name}.{item.revision}",
            text,
            work=format_work_ref(item.id),
            run=run,
            by=item.holder and ids.shorten_id(item.holder),
        )

    def _build_need(
        self, kind: NeedKind, subject_key: str | int, text: str, **optional_fields: str | None
    ) -> Need:
        need_id, mission_tag = self._build_need_id(kind, subject_key), ids.get_tag(self.mission.id)
        return Need(need_id, kind, mission_tag, text, _ADVICE_BY_KIND[kind], **optional_fields)

    def _build_need_id(self, kind: NeedKind, subject_key: str | int) -> str:
        return f"{ids.get_tag(self.mission.id)}/{kind}/{subject_key}"
