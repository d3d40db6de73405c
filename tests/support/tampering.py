"""Edits to a test workspace's store by a process that has every key except the owner's."""

import json
from contextlib import contextmanager, suppress

from missiondeck.crypto.canonical_json import get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.signer import sign_document
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.handlers.dispatch import handle_command
from missiondeck.missions.domain.records import Membership
from missiondeck.missions.domain.reducers.dispatch import replay_event
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.events import parse_event
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.authority import CommandBatch
from missiondeck.missions.service.integrity.checkpoint import (
    get_checkpoint_path,
    get_owner_log_path,
)
from missiondeck.missions.storage import migrations

TABLES = migrations.STORE_FORMAT.get_data_tables()


def dump_tables(queries):
    return {table.name: list(table.read_rows(queries)) for table in TABLES}


def restore_tables(queries, dump):
    for table in TABLES:
        queries.execute_sql(f"DELETE FROM {table.name}", ())
        table.insert_rows(queries, dump[table.name])


@contextmanager
def roll_back_store(harness):
    """Undo the block's changes to the store, as restoring an older copy does."""
    with harness.workspace.store.begin_read() as queries:
        dump = dump_tables(queries)
    yield
    with harness.workspace.store.begin_write(None) as queries:
        restore_tables(queries, dump)


@contextmanager
def tamper_with_store(harness):
    with harness.workspace.store.begin_write(None) as queries:
        yield StoreEditor(harness, queries)


def delete_checkpoints(harness):
    """Leave only the pin, as on a host that has never read the store."""
    workspace = harness.workspace
    workspace.verifier.close()
    get_checkpoint_path(workspace.root).unlink(missing_ok=True)
    get_owner_log_path(workspace.organization.id).unlink(missing_ok=True)


class _UncheckedGuard:
    """Replaces `CommandGuard`, as a modified copy of missiondeck would."""

    handle_command = staticmethod(handle_command)

    def record_command(self, *_):
        pass


class StoreEditor:
    def __init__(self, harness, queries, agents=()):
        self.harness, self.queries = harness, queries
        agents = (harness.coordinator, harness.worker, *agents)
        self.agents = {agent.id: agent for agent in agents}

    def read_events(self, any_id):
        rows = self.queries.list_event_rows(ids.get_group_id(any_id), 0, 2**31)
        return [json.loads(body) for _, _, body in rows]

    def write_events(self, any_id, events):
        """Replace a Group's Events, and its records. Sign each that moved or has no signature."""
        group_id, state = ids.get_group_id(any_id), DomainState()
        for table in ("events", "records"):
            self.queries.execute_sql(f"DELETE FROM {table} WHERE group_id = ?", [group_id])
        authority_key = self.harness.workspace.organization.authority_key
        for sequence, event in enumerate(events, 1):
            position = {"groupId": group_id, "sequence": sequence, "aggregateRevision": sequence}
            if event | position != event or "signature" not in event:
                event = sign_document(event | position, authority_key, event["occurredAt"])
            self.queries.append_event((group_id, sequence), event)
            with suppress(MissiondeckError):
                replay_event(state, parse_event(event))
        for record in state.changed_records:
            self.queries.put_record(record)

    def edit_event(self, any_id, kind, edit_payload):
        """Call `edit_payload` on the first Event of `kind`, and sign the result again."""
        events = self.read_events(any_id)
        event = next(event for event in events if event["kind"] == kind)
        edit_payload(event["payload"])
        del event["signature"]
        self.write_events(any_id, events)

    def replace_text(self, any_id, old, new):
        """Replace `old` in a Group's Events and Commands. Sign all but the owner's again."""
        events = self.read_events(any_id)
        for event in events:
            key = (event["actor"]["id"], event["cause"]["id"])
            accepted = self.queries.get_command(*key)
            if accepted is None:
                continue
            command = json.loads(json.dumps(accepted.command).replace(old, new))
            if command != accepted.command:
                if agent := self.agents.get(key[0]):
                    command = agent.signer.sign_document(command, command["issuedAt"])
                sql = "UPDATE commands SET body = ? WHERE actor_id = ? AND action_id = ?"
                self.queries.execute_sql(sql, (json.dumps(command), *key))
            changes = {
                "payload": json.loads(json.dumps(event["payload"]).replace(old, new)),
                "commandHash": compute_digest(get_signing_bytes(command)),
            }
            if event | changes != event:
                event |= changes
                del event["signature"]
        self.write_events(any_id, events)

    def send_unchecked_command(self, agent, kind, any_id, payload):
        """Execute a Command on the stored records, with no verification and no checkpoint."""
        state = DomainState(self.queries)
        mission = state.get_mission(any_id)
        member = state.get_record(Membership, mission.group_id, agent.id)
        is_coordinator = mission.coordinator.agent_id == agent.id
        command = agent.signer.sign_command(
            kind,
            payload,
            mission.group_id,
            session_epoch=agent.session_epoch,
            membership_epoch=member.epoch if member else 1,
            coordinator_epoch=mission.coordinator.epoch if is_coordinator else None,
        )
        CommandBatch(self.harness.authority, self.queries, _UncheckedGuard()).execute_command(
            command
        )

    def resubmit_mission(self, mission_id):
        """Withdraw and submit again, so that the review record matches the edited records."""
        agent = self.harness.coordinator
        self.send_unchecked_command(
            agent, CommandKind.WITHDRAW_SUBMISSION, mission_id, {"reason": "A typo"}
        )
        self.send_unchecked_command(agent, CommandKind.SUBMIT_MISSION, mission_id, {})
