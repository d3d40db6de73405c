"""Context Packages: signed, scoped summaries for an Agent that joins a Mission late."""

from collections.abc import Iterator
from typing import NamedTuple

from missiondeck.common.timestamps import NEVER
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.budget import format_amount
from missiondeck.missions.domain.records import (
    UNRESOLVED_WORK_STATES,
    Membership,
    Message,
    WorkItem,
)
from missiondeck.missions.domain.rework import list_effective_artifacts
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.event_summary import format_event_summary
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service.integrity.faults import IntegrityError
from missiondeck.missions.service.signer import DocumentSigner, verify_salted_text
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.workspace import Workspace

# These bound the size of a package, whatever the size of its Mission.
_MAX_ENTRY_COUNT = 20
_MAX_ENTRY_LENGTH = 500
_MAX_OBJECTIVE_LENGTH = 4000
_MAX_HASH_COUNT = 50
_PAGE_SIZE = 2000
_DECISION_KINDS = (
    EventKind.MESSAGE_POSTED,
    EventKind.QUESTION_ANSWERED,
    EventKind.CHANGES_REQUESTED,
    EventKind.COORDINATOR_ASSIGNED,
    EventKind.MISSION_EXTENDED,
    EventKind.WORK_EXTENDED,
    EventKind.WORK_FAILED,
    EventKind.WORK_CANCELLED,
)


class _PackageScope(NamedTuple):
    view: MissionView
    recipient: Membership
    # None for the whole Mission.
    item: WorkItem | None

    @property
    def work_items(self) -> list[WorkItem]:
        """The WorkItem and its dependencies; or all WorkItems, the unresolved ones first."""
        items = self.view.work_items
        if item := self.item:
            related_ids = {*item.depends_on, item.supersedes}
            return [item, *(other for other in items if other.id in related_ids)]
        return sorted(items, key=lambda entry: entry.state not in UNRESOLVED_WORK_STATES)


def generate_context_package(
    workspace: Workspace, recipient: Membership, work_id: str | None
) -> JsonObject:
    """Return the package of `recipient`'s Mission or of `work_id`. A new Event makes a new version.

    The Agent `CONTEXT_WRITER_ID` must be registered.
    """
    mission_id = ids.get_mission_id(recipient.group_id)
    view = workspace.get_view(mission_id)
    if faults := workspace.verifier.verify_mission(mission_id):
        raise IntegrityError(faults[0])
    item = next((item for item in view.work_items if item.id == work_id), None)
    scope = _PackageScope(view, recipient, item)
    with workspace.store.begin_read() as queries:
        [first], [last] = (
            queries.list_events(recipient.group_id, after, 1) for after in (0, view.event_count - 1)
        )
        decisions = list(_iter_decisions(queries, scope))
    cited = decisions[-_MAX_ENTRY_COUNT:]
    hashes = dict.fromkeys(_iter_artifact_hashes(scope))
    omissions = {"decisions": len(decisions) - len(cited), "hashes": len(hashes) - _MAX_HASH_COUNT}
    event_ids = [
        first["eventId"],
        *(entry["sourceEventIds"][0] for entry in cited),
        last["eventId"],
    ]
    writer = Actor(type="agent", id=ids.CONTEXT_WRITER_ID)
    package = {
        **_assign_version(workspace, scope),
        "missionId": mission_id,
        "groupId": recipient.group_id,
        **({"workItemId": item.id} if item else {}),
        "sourceEventRange": {
            "fromSequence": 1,
            "toSequence": view.event_count,
            "eventIds": list(dict.fromkeys(event_ids)),
        },
        "artifactHashes": list(hashes)[:_MAX_HASH_COUNT],
        "summary": "\n".join(_iter_summary_lines(scope, omissions)),
        "decisions": cited,
        "constraints": _truncate_entries(list(_iter_constraints(scope))),
        "unresolvedQuestions": _truncate_entries(list(_iter_open_questions(scope))),
        "generatedBy": writer.to_wire(),
        # The time of the last Event, so that one version always has the same bytes.
        "generatedAt": last["occurredAt"],
    }
    signer = DocumentSigner(writer, workspace.organization.derive_key(writer.id))
    return signer.sign_document(package, last["occurredAt"])


def _assign_version(workspace: Workspace, scope: _PackageScope) -> JsonObject:
    """Return the id fields. Only the version is stored, because a text may be redacted later."""
    group_id, sequence = scope.recipient.group_id, scope.view.event_count
    name = ":".join(ids.shorten_id(record.id) for record in (scope.recipient, scope.item) if record)
    topic = f"context packages of {group_id}"
    with workspace.store.begin_write(ids.get_root_tag(group_id)) as queries:
        match queries.list_notes(topic).get(name):
            case {"version": int(previous), "toSequence": int(previous_sequence)} if previous > 0:
                version = previous if previous_sequence == sequence else previous + 1
            case _:
                version = 1
        queries.put_note(topic, name, {"version": version, "toSequence": sequence})
    prefix = f"{ids.PREFIX}context:{ids.get_tag(group_id)}:{name}:"
    previous_id = {"previousContextPackageId": f"{prefix}{version - 1}"} if version > 1 else {}
    return {"contextPackageId": f"{prefix}{version}", "version": version, **previous_id}


def _iter_decisions(queries: Queries, scope: _PackageScope) -> Iterator[JsonObject]:
    group_id, after = scope.recipient.group_id, 0
    while events := queries.list_events(group_id, after, _PAGE_SIZE, _DECISION_KINDS):
        after = events[-1]["sequence"]
        for event in events:
            work_id = event["payload"].get("workItemId")
            is_in_scope = scope.item is None or work_id in (None, scope.item.id)
            if (
                is_in_scope
                and event["sequence"] <= scope.view.event_count
                and (description := _describe_decision(queries, scope, event))
            ):
                yield {
                    "description": _truncate_text(description),
                    "sourceEventIds": [event["eventId"]],
                }


def _describe_decision(queries: Queries, scope: _PackageScope, event: JsonObject) -> str | None:
    """Describe `event`, or return None if it is no decision or is hidden from the recipient."""
    payload, recipient, item = event["payload"], scope.recipient, scope.item
    is_from_owner = event["actor"]["type"] == "human"
    is_assigned = item is not None and recipient.id in (item.holder, *item.candidates)
    is_visible = event["sequence"] > recipient.visible_after or (
        is_assigned and "workItemId" in payload
    )
    if event["kind"] == EventKind.MESSAGE_POSTED:
        if not (is_from_owner and is_visible):
            return None
        message = queries.get_record(Message, recipient.group_id, payload["messageId"])
        if message is None or message.state in ("retracted", "redacted"):
            return None
        text = verify_salted_text(queries.get_text(message.versions[-1]), message.versions[-1])
        return f"The owner wrote: {text}"
    if event["kind"] == EventKind.QUESTION_ANSWERED:
        questions = (
            entry for entry in scope.view.questions if entry.id == payload["questionDigest"]
        )
        if (question := next(questions, None)) is None:
            return None
        return f"The owner answered: {question.answer} (question: {question.text})"
    if not (is_from_owner or is_visible):
        return None
    actor = "The owner" if is_from_owner else f"Agent {ids.shorten_id(event['actor']['id'])}"
    return f"{actor} {format_event_summary(event)}"


def _iter_artifact_hashes(scope: _PackageScope) -> Iterator[str]:
    if item := scope.item:
        yield from item.contract.input_artifacts
        yield from (ref.hash for ref in item.previous_artifacts or ())
        yield from (ref.hash for entry in scope.work_items for ref in entry.artifacts)
    else:
        yield from (ref.hash for ref in list_effective_artifacts(scope.view.work_items))


def _iter_summary_lines(scope: _PackageScope, omissions: dict[str, int]) -> Iterator[str]:
    mission, items = scope.view.mission, scope.work_items
    coordinator = ids.shorten_id(mission.coordinator.agent_id)
    yield f"{mission.title}: {mission.state} at revision {mission.revision}, under {coordinator}."
    yield f"Objective: {_truncate_text(mission.objective, _MAX_OBJECTIVE_LENGTH)}"
    for item in items[:_MAX_ENTRY_COUNT]:
        holder = f", held by {ids.shorten_id(item.holder)}" if item.holder else ""
        checkpoint = f" Last checkpoint: {item.checkpoint}" if item.checkpoint else ""
        goal = _truncate_text(item.contract.goal, _MAX_ENTRY_LENGTH // 2)
        yield _truncate_text(f"{item.name} ({item.state}{holder}): {goal}{checkpoint}")
    for noun, count in (omissions | {"WorkItems": len(items) - _MAX_ENTRY_COUNT}).items():
        if count > 0:
            yield f"Omitted {noun}: {count:,}. `show`, `events` and `messages` have the rest."


def _iter_constraints(scope: _PackageScope) -> Iterator[str]:
    mission, item = scope.view.mission, scope.item
    if (deadline := (item or mission).deadline) != NEVER:
        yield f"Deadline: {deadline}"
    available = mission.ledger.unreserved | (item.ledger.remaining if item else {})
    for dimension, amount in available.items():
        yield f"Available {dimension}: {format_amount(dimension, amount, mission.currency)}"
    if item and item.needs_approval:
        yield "Execution needs the owner's approval."
    for grant in item.contract.allowed_resources if item else mission.permissions:
        yield f"May {', '.join(grant.operations)}: {grant.resource}"
    for check in mission.checks:
        yield f"Must pass: {check.command}"
    for criterion in item.contract.acceptance_criteria if item else mission.criteria:
        yield f"Criterion {criterion.criterion_id}: {criterion.description}"


def _iter_open_questions(scope: _PackageScope) -> Iterator[str]:
    for question in scope.view.questions:
        if question.answer is None:
            yield f"Awaits the owner's answer: {question.text}"
    for item in scope.work_items:
        if item.state in ("open", "blocked", "failed") and item.reason:
            yield f"{item.name} is {item.state}: {item.reason}"


def _truncate_entries(entries: list[str]) -> list[str]:
    omitted_count = len(entries) - _MAX_ENTRY_COUNT
    suffix = [f"Omitted entries: {omitted_count:,}."] if omitted_count > 0 else []
    return [*map(_truncate_text, entries[:_MAX_ENTRY_COUNT]), *suffix]


def _truncate_text(text: str, max_length: int = _MAX_ENTRY_LENGTH) -> str:
    """Put `text` on one line, so that an Agent's text cannot imitate another entry."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"
