"""The checks of a scope that need no replay: owner Commands, Message texts and settings."""

from collections.abc import Iterable, Iterator

from missiondeck.missions.domain.actors import VerificationKeys
from missiondeck.missions.domain.records import AgentRecord, Message, Mission, QuestionRecord
from missiondeck.missions.domain.state import DomainState, RecordReader
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.checkpoint import OwnerCommand
from missiondeck.missions.service.integrity.faults import IntegrityFault
from missiondeck.missions.service.integrity.rows import RecordRow
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.service.signer import verify_salted_text
from missiondeck.missions.storage.queries import Queries


def find_lost_commands(
    store: Queries, commands: Iterable[OwnerCommand]
) -> Iterator[IntegrityFault]:
    """Yield a fault for each of `commands` whose Event is not at its recorded position."""
    for command in commands:
        if _read_command_hash(store, command.group_id, command.sequence) != command.hash:
            cause = f"The owner's {command.kind} of {command.issued_at} is missing from the store"
            yield IntegrityFault("lost", command.group_id, command.sequence, cause)


def find_edited_texts(
    store: Queries, state: DomainState, rows: Iterable[RecordRow], *, is_complete: bool
) -> Iterator[IntegrityFault]:
    """Check the texts of the questions and Messages in `rows`.

    The Messages of Agents are checked only if `is_complete`.
    """
    for group_id, stored_kind, record_id, _, _, body in rows:
        if stored_kind == QuestionRecord.stored_kind:
            question = state.get_record(QuestionRecord, group_id, record_id)
            if question and _has_edited_text(store, question.stored_hashes):
                cause = f"The text or answer of question {question.short_id} was edited or removed"
                yield IntegrityFault("text", group_id, question.sequence, cause)
        # The substring test avoids parsing every Agent's Message.
        if stored_kind != Message.stored_kind or not (is_complete or '"human"' in str(body)):
            continue
        message = state.get_record(Message, group_id, record_id)
        if message is None or message.state == "redacted":
            continue
        if _has_edited_text(store, message.versions):
            cause = f"The text of the Message in Event {message.sequence} was edited or removed"
            yield IntegrityFault("text", group_id, message.sequence, cause)


def find_edited_settings(
    organization: Organization, keys: VerificationKeys, state: DomainState
) -> Iterator[IntegrityFault]:
    claimed_key = organization.claimed_owner_key
    if claimed_key not in keys.owner:
        cause = f"The store names the owner key {claimed_key.fingerprint}, not the pinned one"
        yield IntegrityFault("settings", ids.NO_GROUP, None, cause)
    if any(
        (agent.card.organization_id, agent.card.owner) != (organization.id, organization.owner)
        for agent in state.list_records(AgentRecord, ids.NO_GROUP)
    ):
        cause = (
            f"The store's Organization, {organization.id}, or its owner, "
            f"{ids.shorten_id(organization.owner.id)}, differs from that in the Agent Cards"
        )
        yield IntegrityFault("settings", ids.NO_GROUP, None, cause)


def read_title(group_id: str, *readers: RecordReader) -> str:
    """Return the title from the first of `readers` that has the Mission, or else its short id."""
    for reader in readers:
        try:
            if mission := reader.get_record(Mission, group_id, ids.get_mission_id(group_id)):
                return mission.title
        except StoreUnavailableError:
            raise
        except StoreError:
            continue
    return f"Mission {ids.get_tag(group_id)}"


def _has_edited_text(store: Queries, content_hashes: Iterable[str]) -> bool:
    return any(verify_salted_text(store.get_text(key), key) is None for key in content_hashes)


def _read_command_hash(store: Queries, group_id: str, sequence: int) -> object:
    try:
        events = store.list_events(group_id, sequence - 1, 1)
    except StoreUnavailableError:
        raise
    except StoreError:
        return None
    return events[0].get("commandHash") if events else None
