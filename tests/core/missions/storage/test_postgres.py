"""Behaviour specific to PostgreSQL: per-tree locks, the blob cache and network failures."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import psycopg
import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.errors import CommitUnconfirmedError, StoreError, StoreUnavailableError
from missiondeck.missions.presence import read_presence, report_presence
from missiondeck.missions.protocol import ids
from missiondeck.missions.service import registry
from missiondeck.missions.storage import retry
from missiondeck.missions.storage.blobs import find_blob_defect
from missiondeck.missions.storage.postgres.store import PostgresStore
from tests.support.missions import WorkspaceFixture, expect_rejection
from tests.support.postgres import PostgresServer, TcpProxy


@pytest.fixture
def proxy(postgres):
    with closing(TcpProxy(postgres)) as proxy:
        yield proxy


@pytest.fixture
def harness(tmp_path, proxy):
    harness = WorkspaceFixture(tmp_path / "project", store=proxy.url)
    yield harness
    harness.workspace.close()


def list_texts(harness, mission_id):
    return [entry.text for entry in harness.workspace.list_messages(mission_id)]


def wait_for_blocked_writer(postgres):
    while not postgres.execute_sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
        pass


def test_all_tables_are_in_one_schema(harness, postgres):
    schemas = "SELECT DISTINCT schemaname FROM pg_stat_user_tables"
    assert postgres.execute_sql(schemas) == [("missiondeck",)]


def test_tree_lock_blocks_only_its_own_writers(harness, postgres):
    locked_id, unlocked_id = harness.create_mission(), harness.create_mission()
    with ThreadPoolExecutor() as pool:
        with harness.authority.begin_batch(ids.get_group_id(locked_id)):
            waiting = pool.submit(harness.coordinator.post_message, locked_id, "after")
            wait_for_blocked_writer(postgres)
            harness.coordinator.post_message(unlocked_id, "meanwhile")
            agent = harness.workspace.list_agents()[0]
            report_presence(
                harness.workspace, agent, agent.session_epoch, "busy", 1, 0, ttl_seconds=60
            )
            assert read_presence(harness.workspace) == {agent.id: "busy"}
            assert (list_texts(harness, locked_id), list_texts(harness, unlocked_id)) == (
                [],
                ["meanwhile"],
            )
        waiting.result()
    assert list_texts(harness, locked_id) == ["after"]


def test_out_of_order_commits_both_notify(harness):
    slow, quick = harness.create_mission(), harness.create_mission()
    store = harness.workspace.store
    with closing(store.open_change_monitor()) as monitor:
        with store.begin_write(ids.get_root_tag(slow)) as queries:
            queries.put_note("topic", "begun first", True)
            harness.coordinator.post_message(quick, "committed first")
            assert monitor.wait_for_change(30)
        assert monitor.wait_for_change(30)


@pytest.mark.parametrize("delivered", [True, False], ids=["reply lost", "commit lost"])
@pytest.mark.fault
def test_agent_command_applies_once_across_a_disconnect(harness, proxy, delivered):
    mission_id = harness.create_mission()
    proxy.disconnect_at(b"COMMIT;", delivered=delivered)
    harness.coordinator.post_message(mission_id, "once")
    assert (proxy.disconnect_count, list_texts(harness, mission_id)) == (1, ["once"])
    assert audit(harness.workspace) == []


@pytest.mark.fault
def test_batch_with_lost_reply_is_confirmed(harness, proxy):
    proxy.disconnect_at(b"COMMIT;", delivered=True)
    agent = registry.register_agent(harness.authority, "dev", harness.worker.signer.key.public_key)
    assert (proxy.disconnect_count, agent.card.card_version) == (1, 2)


@pytest.mark.fault
def test_approval_with_lost_reply_is_confirmed(harness, proxy):
    mission_id = harness.create_submitted_mission()
    proxy.disconnect_at(b"COMMIT;", delivered=True)
    harness.approve_mission(mission_id)
    assert (proxy.disconnect_count, harness.workspace.get_view(mission_id).approval_status) == (
        1,
        "verified",
    )


@pytest.mark.fault
def test_undelivered_approval_is_not_retried(harness, proxy):
    mission_id = harness.create_submitted_mission()
    proxy.disconnect_at(b"COMMIT;", delivered=False)
    with pytest.raises(StoreUnavailableError, match="nothing was changed"):
        harness.approve_mission(mission_id)
    assert harness.get_mission(mission_id).state == "awaiting_approval"


@pytest.mark.fault
def test_unconfirmed_commit_is_reported(harness, proxy, postgres, monkeypatch):
    mission_id = harness.create_mission()
    monkeypatch.setattr(retry, "RETRY_TIMEOUT_SECONDS", 0)
    proxy.disconnect_at(b"COMMIT;", delivered=True, callback=postgres.stop)
    with pytest.raises(CommitUnconfirmedError, match="may or may not"):
        harness.owner.post_message(mission_id, "in doubt")


def test_outage_is_not_reported_as_damage(harness, proxy):
    harness.create_submitted_mission()
    harness.workspace.store.close()  # A new connection has no prepared statement to hide the text.
    proxy.disconnect_at(b"places FROM commands", delivered=False)
    with pytest.raises(StoreUnavailableError):
        audit(harness.workspace)


def test_dead_socket_is_an_outage(harness):
    with pytest.raises(StoreUnavailableError), harness.workspace.store.begin_read():
        raise psycopg.OperationalError("connection socket closed")
    assert harness.workspace.get_mission_versions() == {}


@pytest.mark.fault
def test_interrupted_upload_is_retried(harness, proxy):
    proxy.disconnect_at(b"COMMIT", delivered=False)
    content_hash, _ = harness.workspace.blobs.put_blob(BytesIO(b"bytes"))
    assert proxy.disconnect_count == 1
    assert find_blob_defect(harness.workspace.blobs, content_hash) is None


@pytest.mark.fault
def test_outage_fails_owner_commands_and_retries_agent_commands(harness, proxy, postgres):
    mission_id = harness.create_submitted_mission()
    mission = harness.get_mission(mission_id)
    with closing(harness.workspace.open_change_monitor()) as monitor, ThreadPoolExecutor() as pool:
        crashed = threading.Event()
        proxy.disconnect_at(
            b"COMMIT;", delivered=True, callback=lambda: (postgres.stop("immediate"), crashed.set())
        )
        retrying_post = pool.submit(harness.coordinator.post_message, mission_id, "still here")
        assert crashed.wait(30)
        with pytest.raises(StoreUnavailableError, match="is offline"):
            harness.owner.sign_approval(mission, mission.revision, mission.submission.hashes)
        while monitor.wait_for_change(0.1):
            pass
        postgres.start()
        assert monitor.wait_for_change(30)
        retrying_post.result()
        while monitor.wait_for_change(0.1):
            pass
        harness.approve_mission(mission_id)
        assert monitor.wait_for_change(30)
    assert list_texts(harness, mission_id) == ["still here"]
    assert audit(harness.workspace) == []


@pytest.mark.fault
def test_restart_between_calls_is_transparent(harness, postgres):
    mission_id = harness.create_submitted_mission()
    postgres.stop()
    postgres.start()
    harness.approve_mission(mission_id)
    assert harness.workspace.get_view(mission_id).approval_status == "verified"


def test_cached_blob_is_verified_and_not_authoritative(harness):
    mission_id = harness.create_submitted_mission(files={"a.md": b"true"})
    blobs = harness.workspace.blobs
    content_hash, _ = blobs.put_blob(BytesIO(b"true"))
    path = blobs.path(content_hash)
    path.unlink()
    path.write_bytes(b"false")
    assert blobs.path(content_hash).read_bytes() == b"true"

    harness.overwrite_blob(content_hash, b"false")
    with expect_rejection("REVISION_CONFLICT", "has been altered"):
        harness.approve_mission(mission_id)
    path.unlink()
    assert not blobs.path(content_hash).exists()
    blobs.put_blob(BytesIO(b"true"))
    assert find_blob_defect(blobs, content_hash) is None


def test_nul_characters_are_stored_as_text(harness):
    mission_id = harness.create_mission(objective="a\0b")
    harness.coordinator.plan_work(mission_id, "build", goal="c\0d")
    harness.coordinator.post_message(mission_id, "e\0f")
    with expect_rejection("GROUP_NOT_FOUND"):
        harness.get_mission("urn:missiondeck:mission:\0")
    assert len(list_texts(harness, mission_id)) == 1
    assert audit(harness.workspace) == []


def test_reads_keep_prepared_statements(harness):
    mission_id = harness.create_mission()
    for _ in range(10):
        harness.coordinator.post_message(mission_id, "again")
    with harness.workspace.store.begin_read() as queries:
        assert queries.execute_sql("SELECT 1 FROM pg_prepared_statements", ())


def test_tls_is_verified_and_its_errors_are_permanent(tmp_path):
    def assert_permanent_error(url, reason):
        with pytest.raises(StoreError, match=f"{reason}.*Check sslmode") as raised:
            PostgresStore(url).require_empty()
        assert not isinstance(raised.value, StoreUnavailableError)

    with closing(PostgresServer()) as server:
        assert_permanent_error(f"{server.get_url()}?sslmode=require", "does not support SSL")
        trusted = shutil.copy(server.enable_tls(), tmp_path)
        url = f"{server.get_url()}?sslmode=verify-full&sslrootcert={trusted}"
        harness = WorkspaceFixture(tmp_path / "project", store=url)
        with harness.workspace, closing(harness.workspace.open_change_monitor()) as monitor:
            harness.approve_mission(harness.create_submitted_mission())
            assert monitor.wait_for_change(30)
        server.enable_tls()
        assert_permanent_error(url, "certificate verify failed")
