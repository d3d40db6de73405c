"""`init`, `key`, `join`, `export` and `import`, run as subprocesses."""

import json
import os
import pty
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.owner_key import create_key, get_default_key_file
from missiondeck.missions.setup import OwnerKey, join_workspace
from missiondeck.missions.storage.postgres.url import parse_store_url
from missiondeck.missions.workspace import Workspace
from tests.support.missions import PASSPHRASE, WorkspaceFixture, write_fast_owner_key
from tests.support.postgres import LOOPBACK, PASSWORD, PASSWORD_ROLE
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json


@pytest.fixture
def empty_directory(tmp_path):
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


@pytest.fixture
def shared_harness(tmp_path, postgres):
    harness = WorkspaceFixture(tmp_path / "shared", store=postgres.get_url())
    yield harness
    harness.workspace.close()


@pytest.fixture
def switch_home(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "another home"))


def run_rejected_command(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == 2, result.stdout
    return result.stdout + result.stderr


def write_public_key_file(harness):
    path = harness.root.parent / "owner.pub"
    path.write_text(harness.workspace.owner_key.openssh_line + "\n")
    return path


def test_init_reads_one_stdin_line_and_key_prints_one_line(empty_directory, tmp_path):
    key_file = write_fast_owner_key(tmp_path / "id")
    assert "--passphrase-stdin" in run_rejected_command(
        "init", cwd=empty_directory, stdin=PASSPHRASE
    )
    arguments = ["init", "--owner", "ada", "--key", key_file, "--passphrase-stdin"]
    assert "does not unlock" in run_rejected_command(
        *arguments, cwd=empty_directory, stdin=f"{PASSPHRASE} \n"
    )
    assert list(empty_directory.iterdir()) == []
    report = run_cli_json(*arguments, cwd=empty_directory, stdin=f"{PASSPHRASE}\r\nmore\n")
    assert (report["owner"], report["store"]) == ("ada", None)
    assert (
        run_cli("key", cwd=empty_directory).stdout
        == OwnerKey.from_private_file(key_file, PASSPHRASE).public_key.openssh_line + "\n"
    )
    assert "already exists" in run_rejected_command("init", cwd=empty_directory)


@pytest.mark.parametrize(("confirmation", "code"), [(b"s3cret", 0), (b"other", 2)])
def test_new_passphrase_is_confirmed_and_not_echoed(empty_directory, confirmation, code):
    controller, device = pty.openpty()
    terminal = {"stdin": device, "stdout": device, "stderr": device, "start_new_session": True}
    with subprocess.Popen([MISSIONDECK, "init"], cwd=empty_directory, **terminal) as process:
        output = b""
        for prompt, answer in [(b"owner key: ", b"s3cret"), (b"again: ", confirmation)]:
            while prompt not in output:
                output += os.read(controller, 1000)
            os.write(controller, answer + b"\n")
    assert process.returncode == code
    assert b"s3cret" not in output + os.read(controller, 10_000)
    os.close(controller)
    os.close(device)


def test_local_workspace_does_not_import_psycopg(harness):
    script = (
        "import sys, missiondeck_console.cli.transfer as t\n"
        "t.Workspace.find().get_mission_versions(); sys.exit('psycopg' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=harness.root).returncode == 0


def test_join_pins_the_local_workspace_in_another_home(harness, switch_home):
    mission_id, key_file = harness.create_submitted_mission(), harness.workspace.pin.key_file
    harness.approve_mission(mission_id)
    switch_home()
    assert "missiondeck join" in run_rejected_command("key", cwd=harness.root)
    assert "--owner-key" in run_rejected_command("join", cwd=harness.root)
    reader = ["join", "--owner-key", write_public_key_file(harness)]
    assert run_cli_json(*reader, cwd=harness.root)["keyFile"] is None
    run_cli("join", "--key", key_file, "--passphrase-stdin", cwd=harness.root, stdin=PASSPHRASE)
    assert run_cli_json(*reader, cwd=harness.root)["keyFile"] == str(key_file)
    with Workspace(harness.root) as joined:
        assert joined.get_view(mission_id).approval_status == "verified"


def test_join_never_replaces_a_pin(harness, tmp_path):
    other = OwnerKey.from_private_file(write_fast_owner_key(tmp_path / "other"), PASSPHRASE)
    with pytest.raises(MissiondeckError, match="names the owner key"):
        join_workspace(harness.root, other)
    harness.execute_sql(
        "UPDATE settings SET value = ? WHERE name = 'owner_key'", other.public_key.base64url
    )
    with pytest.raises(MissiondeckError, match="Another owner key"):
        join_workspace(harness.root, other)


def test_second_host_must_join_instead_of_init(
    shared_harness, postgres, empty_directory, switch_home
):
    mission_id = shared_harness.create_submitted_mission()
    shared_harness.approve_mission(mission_id)
    switch_home()
    assert "missiondeck join" in run_rejected_command(
        "init", "--store", postgres.get_url(), cwd=empty_directory
    )
    run_cli_json(
        "join",
        postgres.get_url(),
        "--owner-key",
        write_public_key_file(shared_harness),
        cwd=empty_directory,
    )
    with Workspace(empty_directory) as joined:
        assert joined.get_view(mission_id).approval_status == "verified"
        assert joined.host_id != shared_harness.workspace.host_id


def test_joining_an_empty_database_suggests_init(harness, postgres, empty_directory):
    output = run_rejected_command(
        "join",
        postgres.get_url(),
        "--owner-key",
        write_public_key_file(harness),
        cwd=empty_directory,
    )
    assert "missiondeck init --store" in output
    assert list(empty_directory.iterdir()) == []


def test_edited_store_url_is_never_contacted(shared_harness, postgres):
    path = shared_harness.workspace.directory / "workspace.json"
    key = OwnerKey(shared_harness.workspace.owner_key)
    manifest = json.loads(path.read_text())
    with socket.create_server((LOOPBACK, 0)) as listener:
        for store in (None, postgres.get_url(port=listener.getsockname()[1])):
            path.write_text(json.dumps(manifest | {"store": store}))
            with pytest.raises(MissiondeckError, match=f"back to {postgres.get_url()}"):
                Workspace(shared_harness.root)
        with pytest.raises(MissiondeckError, match="another store"):
            join_workspace(shared_harness.root, key)
        with pytest.raises(MissiondeckError, match="Another store is pinned"):
            join_workspace(shared_harness.root, key, store)
        with pytest.raises(MissiondeckError, match="has not been joined"):
            Workspace(shutil.copytree(shared_harness.root, shared_harness.root.parent / "copy"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_pinned_host_id_overrides_the_manifest(harness):
    path = harness.workspace.directory / "workspace.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"host": "elsewhere"}))
    with Workspace(harness.root) as reopened:
        assert reopened.host_id == harness.workspace.host_id


def test_libpq_password_is_never_stored(postgres, empty_directory, home, monkeypatch):
    key_file = write_fast_owner_key(home / "id")
    init = [
        "init",
        "--store",
        postgres.get_url(PASSWORD_ROLE),
        "--key",
        key_file,
        "--passphrase-stdin",
    ]
    monkeypatch.setenv("PGPASSWORD", PASSWORD + "-wrong")
    output = run_rejected_command(*init, cwd=empty_directory, stdin=PASSPHRASE)
    assert "password authentication failed" in output and "offline" not in output
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    output += json.dumps(run_cli_json(*init, cwd=empty_directory, stdin=PASSPHRASE))
    stored_texts = [
        path.read_text()
        for directory in (empty_directory, home)
        for path in directory.rglob("*.json")
    ]
    assert len(stored_texts) == 3 and PASSWORD not in output + "".join(stored_texts)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://deck:hunter2@db/shop",
        "postgresql://deck:12/hunter2@db/shop",
        "postgresql://deck:hunter2",
        "postgresql://db/shop?password=hunter2",
        "postgresql://db/shop?pass%77ord=hunter2",
        "postgresql://db/shop?sslpassword=hunter2",
        "postgresql://db/shop?hunter2",
        "host=db password=hunter2",
        "mysql://deck:hunter2@db/shop",
    ],
)
def test_url_with_a_password_is_rejected_without_quoting_it(url):
    with pytest.raises(MissiondeckError) as raised:
        parse_store_url(url)
    assert "hunter2" not in str(raised.value) and raised.value.__context__ is None


def test_changing_the_pinned_store_requires_the_private_key(harness, postgres):
    harness.approve_mission(harness.create_submitted_mission())
    key_file, backup = harness.workspace.pin.key_file, harness.root.parent / "backup.zip"
    exported = run_cli_json("export", backup, cwd=harness.root)
    harness.workspace.directory.rename(harness.root.parent / "old")
    move = ["import", backup, "--store", postgres.get_url()]
    assert "--key FILE" in run_rejected_command(*move, cwd=harness.root)
    signed = ["--key", key_file, "--passphrase-stdin"]
    imported = run_cli_json(*move, *signed, cwd=harness.root, stdin=PASSPHRASE)
    assert (imported["events"], imported["store"]) == (exported["events"], postgres.get_url())
    assert run_cli_json("audit", cwd=harness.root)["findings"] == []
    assert Workspace(harness.root).host_id == harness.workspace.host_id


def test_conflicting_init_is_rejected_before_generating_a_key(harness, tmp_path):
    harness.workspace.close()
    shutil.rmtree(harness.workspace.directory)
    arguments = ["init", "--key", tmp_path / "new key", "--passphrase-stdin"]
    assert "is pinned for" in run_rejected_command(*arguments, cwd=harness.root, stdin=PASSPHRASE)
    assert not (tmp_path / "new key").exists()


def test_concurrent_inits_generate_one_key(tmp_path):
    def init(name):
        (tmp_path / name).mkdir()
        run_cli_json("init", "--passphrase-stdin", cwd=tmp_path / name, stdin=PASSPHRASE)
        return run_cli("key", cwd=tmp_path / name).stdout.strip()

    with ThreadPoolExecutor(4) as pool:
        pinned = set(pool.map(init, "abcd"))
    existing_key = create_key(get_default_key_file(), PASSPHRASE)
    assert pinned == {existing_key.public_key.openssh_line}
