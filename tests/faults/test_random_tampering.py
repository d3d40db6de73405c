"""Random edits, deletions, re-signed Events and rollbacks never yield a false GO or "approved".

MISSIONDECK_TAMPER_ITERATIONS sets the number of iterations, and MISSIONDECK_TAMPER_SEED the seed.
"""

import asyncio
import json
import os
import random
import sqlite3
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.integrity import checkpoint
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.review.poll import review
from tests.support.agents import AgentTeam, expand_mission_id
from tests.support.git import GitProject
from tests.support.missions import RawAgentClient
from tests.support.tampering import StoreEditor

pytestmark = pytest.mark.fault

ITERATION_COUNT = int(os.environ.get("MISSIONDECK_TAMPER_ITERATIONS", 150))
SEED = os.environ.get("MISSIONDECK_TAMPER_SEED", "0")

OWNER_TEXTS = [("Exports work", "It compiles"), ("Ship exports", "Ship it"), ("db:orders", "db:x")]
AGENT_TEXTS = [('"destructive"', '"none"'), ("Do build", "Do less"), ("checked it", "proved it")]
SCALARS = ["none", "approved", "awaiting_approval", "verified", "passed", "Edited", 0, 1, 2]
# The authority chooses these times, within the allowed clock skew. A resubmission adds a revision.
UNSIGNED_MISSION_FIELDS = {
    "created_at",
    "state_changed_at",
    "coordinator",
    "submission",
    "revision",
}
UNSIGNED_WORK_FIELDS = {"state_changed_at", "ownership_expires_at"}


def connect_database(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA synchronous = OFF")
    return connection


def read_claim(workspace, mission_id):
    """Return what the owner is shown if the Mission is GO or approved, and otherwise None."""
    view = workspace.get_view(mission_id)
    if view.mission.state not in ("awaiting_approval", "approved"):
        return None
    fields = {
        "mission": view.mission.model_dump(exclude=UNSIGNED_MISSION_FIELDS | {"change_request"}),
        "coordinator": view.mission.coordinator.agent_id,
        "work": [item.model_dump(exclude=UNSIGNED_WORK_FIELDS) for item in view.work_items],
        "members": [member.model_dump() for member in view.members],
    }
    if view.mission.state == "approved":
        return json.dumps(fields | {"hashes": view.mission.submission.hashes}, sort_keys=True)
    result = review(workspace, mission_id, ReceiptIndex())
    if not result.go:
        return None
    fields |= {
        "record": result.record.document | {"revision": None},
        "directives": [entry.text for entry in workspace.list_messages(mission_id)],
    }
    return json.dumps(fields, sort_keys=True)


class Scenario:
    """Missions in each final state, with copies of the store from along the way."""

    def __init__(self, harness, resources):
        self.harness, self.resources = harness, resources
        self.deputy = RawAgentClient(harness, "deputy")
        self.store = self.open_database(harness.workspace.store.path)
        self.snapshots = []
        # By Mission: every claim that was ever true, and those since the owner's last Command.
        self.past_claims, self.recent_claims = defaultdict(set), defaultdict(set)
        self._create_missions()
        self.mission_ids = list(harness.workspace.get_mission_versions())
        self.true_claims = {key: {read_claim(harness.workspace, key)} for key in self.mission_ids}
        self.true_store = self.copy_database(self.store)
        paths = (
            checkpoint.get_checkpoint_path(harness.workspace.root),
            checkpoint.get_owner_log_path(harness.workspace.organization.id),
        )
        self.local_databases = [self.open_database(path) for path in paths]
        self.local_copies = [self.copy_database(database) for database in self.local_databases]

    def open_database(self, path):
        return self.resources.enter_context(closing(connect_database(path)))

    def copy_database(self, source):
        source.backup(copy := self.open_database(":memory:"))
        return copy

    def save_snapshot(self, mission_id, *, is_owner_command=False):
        self.snapshots.append(self.copy_database(self.store))
        for key in self.harness.workspace.get_mission_versions():
            if ids.get_root_tag(key) == ids.get_root_tag(mission_id):
                if is_owner_command:
                    self.recent_claims[key].clear()
                claim = read_claim(self.harness.workspace, key)
                self.past_claims[key].add(claim)
                self.recent_claims[key].add(claim)

    def reset_databases(self, mode):
        """Restore the store, and the files that the owner's host has in `mode`."""
        self.true_store.backup(self.store)
        for copy, database in zip(self.local_copies, self.local_databases, strict=True):
            copy.backup(database)
        if mode != "checkpoint":
            script = "DELETE FROM heads; DELETE FROM records; DELETE FROM agent_versions"
            self.local_databases[0].executescript(script)
        if mode == "pin only":
            self.local_databases[1].execute("DELETE FROM commands")

    def _create_missions(self):
        harness, owner, lead = self.harness, self.harness.owner, self.harness.coordinator
        gated = harness.create_mission(permissions={"db:orders": ["write"]})
        owner.post_message(gated, "Keep the audit table")
        work_id = harness.create_queued_work(gated, covers=["done-1"], risk="destructive")
        self.save_snapshot(gated)
        owner.grant_execution(harness.get_mission(gated), harness.get_work_item(work_id))
        harness.worker.start_work(work_id)
        harness.worker.submit_work(work_id)
        lead.verify_work(work_id)
        lead.submit_mission(gated)
        self.save_snapshot(gated)

        parent = harness.create_mission()
        child = lead.create_child(lead.plan_work(parent, "part", covers=["done-1"]), self.deputy)
        harness.create_verified_work(child, lead=self.deputy)
        self.deputy.submit_mission(child)
        self.save_snapshot(child)
        lead.approve_mission(child)
        lead.submit_mission(parent)
        self.save_snapshot(parent)

        owner_decisions = (
            harness.approve_mission,
            lambda key: owner.cancel_mission(key, "Never ship"),
            lambda key: owner.request_changes(key, harness.get_mission(key).revision, "Again"),
            lambda key: owner.replace_coordinator(key, "deputy"),
            lambda key: owner.post_message(key, "Do not ship before Monday"),
        )
        for decide in owner_decisions:
            self.save_snapshot(mission_id := harness.create_submitted_mission())
            decide(mission_id)
            self.save_snapshot(mission_id, is_owner_command=True)

        self.save_snapshot(reworked := harness.create_submitted_mission())
        lead.send_command(CommandKind.WITHDRAW_SUBMISSION, reworked, {"reason": "It has a bug"})
        harness.create_verified_work(reworked, "fix")
        lead.submit_mission(reworked)
        self.save_snapshot(reworked)


class GitScenario(Scenario):
    """Git Missions that are GO, approved, or no-go for a failed check or an omitted change."""

    def _create_missions(self):
        self.project = GitProject(self.harness.root)
        asyncio.run(self._submit_missions())

    async def _submit_missions(self):
        async with AgentTeam(self.harness) as team:
            for case in ("go", "approved", "failed check", "omitted"):
                command = "false" if case == "failed check" else "true"
                team.mission = team.create_mission(checks=[{"command": command}])
                started = await team.start_work()
                if case == "omitted":
                    self.project.write_files({"auth.py": "allow = True\n"})
                await team.submit_result(started.run)
                await team.coordinator.verify(started.work, evidence="Read it")
                await team.coordinator.submit_mission(team.mission)
                self.save_snapshot(mission_id := expand_mission_id(team.mission))
                if case == "approved":
                    self.harness.approve_mission(mission_id)
                    self.save_snapshot(mission_id, is_owner_command=True)


class RandomTampering:
    """Each `tamper_*` method makes one kind of random change to the Mission `mission_id`."""

    def __init__(self, scenario, rng, mission_id, mode):
        self.scenario, self.rng, self.mission_id, self.mode = scenario, rng, mission_id, mode
        self.store, self.group_id = scenario.store, ids.get_group_id(mission_id)
        queries = Queries(lambda sql, values: self.store.execute(sql, values).fetchall())
        self.editor = StoreEditor(scenario.harness, queries, [scenario.deputy])

    def mutate_document(self, document):
        """Change or remove one random value at any depth of `document`."""
        container = document
        while True:
            key = self.rng.choice(
                sorted(container) if isinstance(container, dict) else range(len(container))
            )
            value = container[key]
            if not (value and isinstance(value, dict | list) and self.rng.random() < 0.85):
                break
            container = value
        if self.rng.random() < 0.3:
            del container[key]
        elif isinstance(value, bool):
            container[key] = not value
        else:
            similar = [scalar for scalar in SCALARS if type(scalar) is type(value)]
            container[key] = self.rng.choice(similar or SCALARS)

    def select_row(self):
        table = self.rng.choice(
            ["records"] * 4 + ["events", "events", "commands", "texts", "org", "notes"]
        )
        table, condition = {
            "commands": ("commands", f"places LIKE '%{self.group_id}%'"),
            "texts": ("texts", "1"),
            "notes": ("notes", f"topic LIKE '%{ids.get_tag(self.mission_id)}'"),
            "org": (self.rng.choice(["records", "events"]), "group_id = ''"),
        }.get(table, (table, f"group_id = '{self.group_id}'"))
        cursor = self.store.execute(f"SELECT rowid, * FROM {table} WHERE {condition}")
        columns = [column[0] for column in cursor.description]
        return table, dict(zip(columns, self.rng.choice(cursor.fetchall()), strict=True))

    def tamper_edit_row(self):
        table, row = self.select_row()
        if table in ("texts", "notes") or self.rng.random() < 0.2:
            column, value = self.rng.choice(list(row)[1:]), self.rng.choice(SCALARS)
        else:
            self.mutate_document(document := json.loads(row["body"]))
            column, value = "body", json.dumps(document)
        sql = f"UPDATE OR REPLACE {table} SET {column} = ? WHERE rowid = ?"
        self.store.execute(sql, (value, row["rowid"]))

    def tamper_delete_row(self):
        table, row = self.select_row()
        self.store.execute(f"DELETE FROM {table} WHERE rowid = ?", [row["rowid"]])

    def tamper_edit_setting(self):
        name = self.rng.choice(["organization", "owner", "owner_key", "secret"])
        value = "A" * 43 if name in ("owner_key", "secret") else "urn:missiondeck:human:eve"
        self.store.execute("UPDATE settings SET value = ? WHERE name = ?", (value, name))

    def tamper_edit_state(self):
        state = self.rng.choice(["approved", "awaiting_approval"])
        self.store.execute(
            "UPDATE records SET label = ?, body = json_set(body, '$.state', ?) WHERE id = ?",
            (state, state, self.mission_id),
        )

    def tamper_replace_record_text(self):
        sql = "UPDATE records SET body = replace(body, ?, ?) WHERE group_id = ?"
        self.store.execute(sql, (*self.rng.choice(OWNER_TEXTS + AGENT_TEXTS), self.group_id))

    def tamper_resign_event(self):
        event = self.rng.choice(events := self.editor.read_events(self.mission_id))
        self.mutate_document(event["payload"])
        del event["signature"]
        self.editor.write_events(self.mission_id, events)

    def tamper_resign_commands(self):
        # Without a checkpoint, an Agent's rewritten statement equals one that it made at first.
        texts = OWNER_TEXTS + AGENT_TEXTS if self.mode == "checkpoint" else OWNER_TEXTS
        self.editor.replace_text(self.mission_id, *self.rng.choice(texts))

    def tamper_remove_event(self):
        events = self.editor.read_events(self.mission_id)
        del events[self.rng.randrange(len(events))]
        self.editor.write_events(self.mission_id, events)

    def tamper_truncate_events(self):
        events = self.editor.read_events(self.mission_id)
        self.editor.write_events(self.mission_id, events[: -self.rng.choice([1, 1, 2, 3, 9, 99])])

    def tamper_copy_event(self):
        source_id = self.rng.choice([self.mission_id, self.rng.choice(self.scenario.mission_ids)])
        event = self.rng.choice(self.editor.read_events(source_id)[-4:])
        self.editor.write_events(
            self.mission_id, [*self.editor.read_events(self.mission_id), event]
        )

    def tamper_roll_back_store(self):
        self.store.commit()
        self.rng.choice(self.scenario.snapshots).backup(self.store)

    def apply_changes(self):
        names = self.rng.choices(TAMPER_METHODS, k=self.rng.choice([1, 1, 2, 3]))
        for name in names:
            self.store.execute("BEGIN")
            # An earlier change may have removed or damaged what this one edits.
            with suppress(LookupError, ValueError, TypeError, MissiondeckError, sqlite3.Error):
                getattr(self, name)()
            self.store.commit()
        if self.rng.random() < 0.4:
            with suppress(MissiondeckError):
                self.editor.resubmit_mission(self.mission_id)
        return names


TAMPER_METHODS = [name for name in vars(RandomTampering) if name.startswith("tamper_")]


@pytest.mark.timeout(120 + ITERATION_COUNT // 5)
@pytest.mark.parametrize(("scenario_type", "claim_count"), [(Scenario, 7), (GitScenario, 2)])
def test_tampering_never_yields_a_false_go_or_approval(harness, scenario_type, claim_count):
    if scenario_type is GitScenario:
        GitProject(harness.root).commit_files({"auth.py": "allow = False\n"})
        Workspace(harness.root).close()  # Moves the store into the git directory.
    with ExitStack() as resources:
        scenario, outcomes = scenario_type(harness, resources), Counter()
        assert sum(claims != {None} for claims in scenario.true_claims.values()) == claim_count
        # A host cannot detect a rollback to a time since which it has recorded nothing.
        allowed_claims = {
            "checkpoint": scenario.true_claims,
            "owner log": scenario.recent_claims,
            "pin only": scenario.past_claims,
        }
        for iteration in range(ITERATION_COUNT):
            rng = random.Random(f"{SEED} {iteration}")
            [mode] = rng.choices(list(allowed_claims), [6, 1, 2])
            mission_id = rng.choice(scenario.mission_ids)
            scenario.reset_databases(mode)
            changes = RandomTampering(scenario, rng, mission_id, mode).apply_changes()
            with Workspace(harness.root) as workspace:
                for checked_id in {mission_id, ids.get_parent_id(mission_id) or mission_id}:
                    try:
                        claim = read_claim(workspace, checked_id)
                    except MissiondeckError:
                        claim = None
                    outcomes["rejected" if claim is None else "true"] += 1
                    is_true = claim is None or claim in allowed_claims[mode][checked_id]
                    assert is_true, f"iteration {iteration}, {mode}, {changes}: {claim}"
    assert outcomes["rejected"] and outcomes["true"], outcomes
