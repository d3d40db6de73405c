from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.check import check_paths
from missiondeck.projection.coverage import list_coverage_gaps
from missiondeck.projection.deck import Deck
from missiondeck.receipts.parsing import blocks
from tests.support.console import start_console
from tests.support.decks import take_snapshot
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json


def corrupt_store(harness):
    harness.workspace.close()
    (harness.workspace.store_directory / "authority.sqlite").write_bytes(b"nonsense" * 1000)


def terminate_mission(harness):
    mission_id = harness.create_mission()
    harness.coordinator.send_command(CommandKind.TERMINATE_MISSION, mission_id, {"reason": "stuck"})
    return mission_id


def test_status_gives_no_all_clear_over_an_unreadable_store(harness):
    harness.create_submitted_mission()
    run_cli("status", harness.root)
    corrupt_store(harness)
    output = run_cli("status", harness.root).stdout
    assert "Not everything was checked: 1 problem" in output
    assert "Nothing needs you" not in output
    assert run_cli("status", "--line", harness.root).stdout == "1 problem\n"
    assert run_cli_json("search", "exports", harness.root)["problems"]


async def test_empty_inbox_gives_no_all_clear_over_an_unreadable_store(harness):
    corrupt_store(harness)
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("Not everything was checked: 1 problem", "! 1 problem")
        assert "Nothing" not in ui.screen_text


async def test_dismissed_offline_store_is_still_a_gap(harness, monkeypatch):
    def raise_unavailable(self):
        raise StoreUnavailableError("The server does not answer.")

    monkeypatch.setattr(Workspace, "get_mission_versions", raise_unavailable)
    async with Deck([harness.root]) as deck:
        deck.dismiss_row((await deck.refresh()).inbox[0])
        snapshot = await deck.refresh()
    assert (snapshot.attention_rows, list_coverage_gaps(snapshot)) == ((), ["1 offline store"])


async def test_unreadable_json_file_is_a_gap_on_cold_and_warm_scans(tmp_path, monkeypatch):
    def raise_denied(path, **_):
        raise UnreadableFileError(path, "cannot be read: Permission denied")

    (tmp_path / "status.json").write_text("{}")
    monkeypatch.setattr(blocks, "open_regular_file", raise_denied)  # Root can read any file.
    for _ in range(3):
        assert list_coverage_gaps(await take_snapshot(tmp_path)) == ["1 problem"]
    assert [finding.severity for finding in check_paths([tmp_path]).findings] == ["warning"]


def test_check_verifies_approvals_with_owner_key(harness, monkeypatch, tmp_path_factory):
    harness.approve_mission(harness.create_submitted_mission())
    directory = tmp_path_factory.mktemp("ci")
    (owner_file := directory / "owner.pub").write_text(harness.workspace.owner_key.openssh_line)
    (other_file := directory / "other.pub").write_text(
        PrivateKey(bytes(32)).public_key.openssh_line
    )

    def get_exit_code(*key_files):
        options = (f"--owner-key={path}" for path in key_files)
        return run_cli("check", harness.root, *options).returncode

    assert get_exit_code(other_file) == 2
    monkeypatch.setenv("MISSIONDECK_HOME", str(directory / "home"))
    assert get_exit_code(other_file, owner_file) == 0
    assert get_exit_code() == 1
    assert get_exit_code(other_file) == get_exit_code(directory / "absent.pub") == 2


def test_dismissing_an_owner_row_needs_the_passphrase(harness):
    arguments = ("inbox", "dismiss", terminate_mission(harness), harness.root)
    assert run_cli(*arguments).returncode == 2
    assert run_cli(*arguments, "--passphrase-stdin", stdin="wrong\n").returncode == 2
    assert run_cli("status", "--line", harness.root).stdout == "1 terminated\n"
    assert run_cli(*arguments, "--passphrase-stdin", stdin=PASSPHRASE).returncode == 0
    assert run_cli("status", "--line", harness.root).stdout == "all quiet\n"


async def test_console_asks_for_the_passphrase_to_dismiss_an_owner_row(harness):
    terminate_mission(harness)
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("ENDED", "Inbox (1)")
        await ui.press_keys("x")
        await ui.wait_for_text("needs your key")
        await ui.type_text(f"{PASSPHRASE}\n")
        await ui.wait_for_text("Snoozed and dismissed")
