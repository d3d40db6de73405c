import copy
import gc
import shutil

import pytest

from missiondeck.bridge.adopt import adopt
from missiondeck.bridge.mission_receipts import MissionReceiptGenerator
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.check import check_paths
from missiondeck.projection.deck import Deck
from missiondeck.projection.indexers import source_reader
from tests.support.acp import build_folder
from tests.support.decks import get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.missions import WorkspaceFixture
from tests.support.receipts import build_receipt, build_status, encode_json, write_receipts


def get_mission_states(snapshot):
    return [row.state for row in snapshot.missions]


async def test_mission_row_updates_from_creation_to_approval(harness):
    async with record_snapshots(harness.root) as recorder:
        mission_id = harness.create_mission()
        work_id = harness.create_verified_work(mission_id)
        await recorder.wait_until(
            lambda snapshot: [row.reason for row in snapshot.inbox] == ["1/1 verified"]
        )
        harness.coordinator.submit_mission(mission_id)
        (row,) = (
            await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["approve"])
        ).missions
        assert (row.submitted_revision, row.work_items) == (row.revision, {work_id: "verified"})
        harness.approve_mission(mission_id)
        snapshot = await recorder.wait_until(
            lambda snapshot: (
                get_mission_states(snapshot) == ["approved"] and snapshot.receipts == (5, 0, 0)
            )
        )
        assert (snapshot.missions[0].approval, snapshot.inbox) == ("verified", ())
        assert (
            recorder.deck.get_source(row.source).get_view(mission_id).fingerprint
            == snapshot.missions[0].fingerprint
        )
        assert recorder.alert_kinds == ["approve"]


async def test_ancestor_workspace_is_discovered_when_created_later(tmp_path):
    (tmp_path / "below").mkdir()
    async with record_snapshots(tmp_path / "below") as recorder:
        harness = WorkspaceFixture(tmp_path)
        harness.create_mission()
        harness.workspace.close()
        await recorder.wait_until(lambda snapshot: get_mission_states(snapshot) == ["active"])
        shutil.rmtree(tmp_path / ".missiondeck")
        await recorder.wait_until(
            lambda snapshot: not (snapshot.missions or snapshot.problems or snapshot.inbox)
        )


async def test_cached_row_is_never_approved(harness, home):
    waiting, approved = harness.create_submitted_mission(), harness.create_submitted_mission()
    harness.approve_mission(approved)
    assert get_mission_states(await take_snapshot(harness.root)) == [
        "awaiting_approval",
        "approved",
    ]
    cached = Deck([harness.root]).get_cached_snapshot()
    assert [(row.state, row.approval) for row in cached.missions][1] == ("checking", None)
    assert [row.subject for row in cached.inbox] == [waiting]


async def test_forged_approval_is_listed_first_and_fails_check(harness):
    harness.create_submitted_mission()
    forged = harness.create_submitted_mission()
    harness.overwrite_record(copy.replace(harness.get_mission(forged), state="approved"))
    snapshot = await take_snapshot(harness.root)
    assert (get_inbox_kinds(snapshot), get_mission_states(snapshot)) == (
        ["forged", "approve"],
        ["awaiting_approval"] * 2,
    )
    assert [finding.rule for finding in check_paths([harness.root]).findings] == ["mission.forged"]


@pytest.mark.fault
async def test_damaged_mission_does_not_hide_other_missions(harness):
    intact, damaged = harness.create_mission(), harness.create_mission()
    harness.execute_sql("UPDATE records SET body = '{' WHERE id = ?", damaged)
    snapshot = await take_snapshot(harness.root)
    assert [row.id for row in snapshot.missions] == [intact]
    assert [problem.subject for problem in snapshot.problems] == [damaged]


@pytest.mark.fault
async def test_damaged_store_does_not_hide_folders(tmp_path):
    WorkspaceFixture(tmp_path).workspace.close()
    build_folder(tmp_path / "a", "drafting")
    (tmp_path / ".missiondeck/authority.sqlite").write_bytes(b"nonsense" * 1000)
    snapshot = await take_snapshot(tmp_path)
    assert (get_inbox_kinds(snapshot), len(snapshot.problems)) == (["running"], 1)


@pytest.mark.fault
async def test_offline_source_keeps_its_last_known_state(harness, monkeypatch):
    def raise_unavailable(self):
        raise StoreUnavailableError("The server does not answer.")

    monkeypatch.setattr(source_reader, "_RETRY_SECONDS", 0.05)
    harness.create_mission()
    async with record_snapshots(harness.root) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr(Workspace, "get_mission_versions", raise_unavailable)
            recorder.deck.request_rescan()
            offline = await recorder.wait_until(
                lambda snapshot: "offline" in get_inbox_kinds(snapshot)
            )
        assert (get_mission_states(offline), offline.missions[0].offline_since) == (
            ["active"],
            offline.inbox[0].since,
        )
        await recorder.wait_until(
            lambda snapshot: (
                get_inbox_kinds(snapshot) == ["running"] and not snapshot.missions[0].offline_since
            )
        )


@pytest.mark.fault
async def test_an_outage_neither_ends_a_dismissal_nor_repeats_an_alert(harness, monkeypatch):
    def raise_unavailable(self):
        raise StoreUnavailableError("The server does not answer.")

    monkeypatch.setattr(source_reader, "_RETRY_SECONDS", 0.05)
    harness.create_submitted_mission(), harness.create_submitted_mission()
    async with record_snapshots(harness.root) as recorder:
        recorder.deck.dismiss_row(recorder.snapshots[-1].inbox[0], harness.owner.signer.key)
        before = await recorder.wait_until(lambda snapshot: len(snapshot.attention_rows) == 1)
        with monkeypatch.context() as patch:
            patch.setattr(Workspace, "get_mission_versions", raise_unavailable)
            recorder.deck.request_rescan()
            await recorder.wait_until(lambda snapshot: "offline" in get_inbox_kinds(snapshot))
        after = await recorder.wait_until(
            lambda snapshot: "offline" not in get_inbox_kinds(snapshot)
        )
    assert (after.inbox, recorder.alert_kinds) == (before.inbox, ["offline"])


async def test_receipt_row_has_the_title_of_its_mission(harness):
    mission = harness.get_mission(harness.create_mission())
    broken = build_receipt("mine", "absent", goal=mission.goal_hash)
    failed = build_receipt("turn", payload=build_status("failed"), goal=mission.goal_hash)
    write_receipts(harness.root / "log.jsonl", broken, failed, build_receipt("other", "nowhere"))
    assert {
        (row.title, row.reason) for row in (await take_snapshot(harness.root)).attention_rows
    } == {
        (mission.title, "builder: turn: disk is full"),
        (mission.title, "mine → absent: parent is missing"),
        ("nowhere", "other → nowhere: parent is missing"),
    }


async def test_a_blocked_work_item_is_one_row(harness):
    work_id = harness.create_active_work(harness.create_mission())
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, work_id, reason="No credentials")
    (row,) = (await take_snapshot(harness.root)).inbox
    assert (row.kind, row.key.endswith(work_id), "No credentials" in row.reason) == (
        "blocked",
        True,
        True,
    )


async def test_agent_receipts_can_cite_generated_receipts(harness):
    harness.create_verified_work(mission_id := harness.create_mission())
    MissionReceiptGenerator(harness.workspace).write_files(mission_id)
    async with record_snapshots(harness.root) as recorder:
        parent = recorder.deck.receipt_index.list_receipts()[0].primary_copy
        parent_ref = {
            "receipt_id": parent.id,
            "expected_schema": parent.payload_schema,
            "expected_producer": parent.producer,
        }
    (harness.root / "r.json").write_bytes(
        encode_json(build_receipt("mine", parent_ref, goal=parent.goal_hash))
    )
    assert (await take_snapshot(harness.root)).receipts == (4, 0, 0)
    assert check_paths([harness.root]).findings == []

    receipt_path = next(
        (harness.root / ".missiondeck/receipts" / ids.get_tag(mission_id)).glob("dispatch*")
    )
    receipt_path.write_bytes(
        receipt_path.read_bytes().replace(b"missiondeck.lead", b"missiondeck.liar")
    )
    assert get_inbox_kinds(await take_snapshot(harness.root)) == ["untrusted", "running"]


async def test_follower_syncs_an_adopted_folder_and_later_edits_are_drift(harness):
    folder = build_folder(harness.root / ".acp/a", "reviewing")
    mission_id = adopt(harness.owner, folder)
    async with record_snapshots(harness.root, sync=True) as recorder:
        assert [row.link.kind for row in recorder.snapshots[-1].inbox] == ["folder"]
        folder.advance_to("completed")
        await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["approve"])
        harness.approve_mission(mission_id)
        await recorder.wait_until(lambda snapshot: get_mission_states(snapshot) == ["approved"])
        folder.replace_text(folder.primary, "worker", "walker")
        await recorder.wait_until(lambda snapshot: not snapshot.folders[0].is_valid)
        (row,) = (
            await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["drifted"])
        ).inbox
    assert row.reason.startswith("changed after approval: deliverables/adr.md")
    assert "mission.drifted" in {finding.rule for finding in check_paths([harness.root]).findings}


@pytest.mark.parametrize("is_watching", [False, True])
async def test_deck_never_syncs_a_mission(harness, is_watching):
    folder = build_folder(harness.root / "a", "reviewing")
    before = harness.get_mission(mission_id := adopt(harness.owner, folder))
    folder.advance_to("completed")
    if is_watching:
        async with record_snapshots(harness.root) as recorder:
            snapshot = recorder.snapshots[-1]
    else:
        snapshot = await take_snapshot(harness.root)
    assert (get_mission_states(snapshot), harness.get_mission(mission_id)) == (["active"], before)


async def test_a_blocked_adopted_folder_is_one_row(harness):
    folder = build_folder(harness.root / "a", "reviewing")
    adopt(harness.owner, folder)
    async with record_snapshots(harness.root, sync=True) as recorder:
        folder.log_blocked_event()
        snapshot = await recorder.wait_until(
            lambda snapshot: "blocked" in snapshot.missions[0].work_items.values()
        )
        assert (get_inbox_kinds(snapshot), recorder.alert_kinds) == (["blocked"], ["blocked"])


async def test_search_covers_missions_and_never_stores_a_message(harness, home):
    mission_id = harness.create_mission(objective="Rotate the signing keys")
    harness.create_verified_work(mission_id, "inventory")
    message_id = harness.coordinator.post_message(mission_id, "The password is hunter2")
    async with record_snapshots(harness.root) as recorder:
        search = recorder.deck.search
        assert "mission" in {hit.kind for hit in await search("signing keys")}
        assert "event" in {hit.kind for hit in await search("verified inventory")}
        (hit,) = await search("hunter2")
        assert (hit.kind, hit.link) == ("message", ("mission", mission_id))
        count = recorder.snapshots[-1].missions[0].event_count
        harness.owner.redact_message(mission_id, message_id, "A secret")
        await recorder.wait_until(lambda snapshot: snapshot.missions[0].event_count > count)
        assert await search("hunter2") == []
    assert not any(b"hunter2" in path.read_bytes() for path in home.glob("cache/projections/*"))


@pytest.mark.fault
async def test_postgres_store_is_watched_through_an_outage(tmp_path, postgres):
    harness = WorkspaceFixture(tmp_path, store=postgres.get_url())
    mission_id = harness.create_mission()
    async with record_snapshots(tmp_path) as recorder:
        postgres.stop()
        try:
            assert get_mission_states(
                await recorder.wait_until(lambda snapshot: "offline" in get_inbox_kinds(snapshot))
            ) == ["active"]
        finally:
            postgres.start()
        await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["running"])
        harness.create_active_work(mission_id)
        await recorder.wait_until(
            lambda snapshot: [row.reason for row in snapshot.inbox] == ["0/1 verified"]
        )
    harness.workspace.close()


async def test_receipt_files_are_written_by_the_follower_and_not_by_the_deck(harness):
    harness.create_verified_work(harness.create_mission())
    directory = harness.root / ".missiondeck/receipts"
    async with record_snapshots(harness.root) as recorder:
        assert recorder.snapshots[-1].receipts.trusted == 3
    assert list(directory.rglob("*.json")) == []
    async with record_snapshots(harness.root, sync=True) as recorder:
        await recorder.wait_until(lambda _: len(list(directory.rglob("*.json"))) == 3)


@pytest.mark.fault
async def test_follower_failure_is_reported_as_a_problem(harness):
    harness.create_verified_work(harness.create_mission())
    (harness.root / ".missiondeck/receipts").write_text("not a directory")
    async with record_snapshots(harness.root, sync=True) as recorder:
        (problem,) = (await recorder.wait_until(lambda snapshot: snapshot.problems)).problems
    assert "files cannot be written" in problem.message


async def test_unexpected_exception_is_reported_as_an_internal_error(harness, monkeypatch):
    harness.create_mission()
    monkeypatch.setattr(source_reader, "build_mission_row", lambda *_: {}["bug"])
    (problem,) = (await take_snapshot(harness.root)).problems
    assert "internal error in missiondeck: KeyError('bug')" in problem.message


async def test_deck_does_not_change_the_garbage_collector(harness, monkeypatch):
    calls = []
    for name in ("freeze", "disable", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: calls.append(name))
    harness.create_verified_work(harness.create_mission())
    async with record_snapshots(harness.root):
        pass
    assert calls == []
