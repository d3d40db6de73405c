from tests.support.acp import build_folder
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import build_receipt, encode_json


def test_json_lists_inbox_collaborations_and_receipts(tmp_path):
    stopped = build_folder(tmp_path / "a", "blocked")
    running = build_folder(tmp_path / "b", "reviewing")
    (tmp_path / "r.json").write_bytes(encode_json(build_receipt("r")))
    (tmp_path / "tsconfig.json").write_text("{ // not a receipt\n}")

    status = run_cli_json("status", cwd=tmp_path)

    assert [(row["kind"], row["subject"]) for row in status["inbox"]] == [
        ("blocked", str(stopped)),
        ("running", str(running)),
    ]
    expected = {"phase": "reviewing", "waitingFor": ["billing", "security"], "valid": True}
    assert status["collaborations"][1].items() >= (expected | {"path": str(running)}).items()
    assert status["receipts"] == {"trusted": 1, "untrusted": 0, "invalid": 0}
    assert (status["missions"], status["problems"]) == ([], [])


def test_agent_text_is_escaped_and_omitted_from_the_line_format(tmp_path):
    build_folder(tmp_path, "reviewing", objective="#(reboot)\x1b[2J\nNeeds you").log_blocked_event()
    assert "#(reboot)␛[2J↵Needs you" in run_cli("status", tmp_path).stdout
    assert run_cli("status", "--line", tmp_path).stdout == "1 blocked\n"


def test_empty_directory_suggests_the_demo(tmp_path):
    assert "missiondeck demo" in run_cli("status", tmp_path).stdout


def test_missing_path_is_an_error(tmp_path):
    assert (
        "no such file"
        in run_cli_json("status", tmp_path / "x", expected_exit_code=2)["error"]["message"]
    )


def test_rows_can_be_hidden_and_restored(tmp_path):
    build_folder(tmp_path / "a", "blocked")
    for command, line in (
        ("snooze", "all quiet"),
        ("restore", "1 blocked"),
        ("dismiss", "all quiet"),
    ):
        run_cli_json("inbox", command, "a", cwd=tmp_path)
        assert run_cli("status", "--line", cwd=tmp_path).stdout.strip() == line
    assert "no row about b" in run_cli("inbox", "dismiss", "b", cwd=tmp_path).stderr
