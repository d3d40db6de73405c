"""The `missiondeck receipts` commands, run as subprocesses."""

import json
import subprocess

import pytest

from missiondeck.bridge.mission_receipts import MissionReceiptGenerator, get_receipts_directory
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json
from tests.support.receipts import (
    GOAL_HASH,
    PAYLOAD_SCHEMA,
    build_chain,
    build_receipt,
    build_status,
    encode_jsonl,
    write_receipts,
)


@pytest.fixture
def project(tmp_path):
    chain = build_chain(3)
    chain[0]["payload"]["note"] = "edited"
    failures = (
        build_receipt(name, payload=build_status("failed"), producer="\x1b[2Jbot") for name in "fg"
    )
    write_receipts(tmp_path / "log.jsonl", *chain, *failures)
    return tmp_path


def test_check_reports_the_broken_edge_with_file_and_line(project):
    result = run_cli("receipts", "check", ".", cwd=project)
    assert result.returncode == 2
    assert "log.jsonl:2: error: r1 → r0: digest mismatch (expected sha256:" in result.stdout
    assert result.stdout.endswith("5 receipts: 3 trusted, 2 untrusted, 0 invalid\n")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (json.dumps(build_receipt("r"), indent=2), ["r"]),
        (encode_jsonl(build_chain(2)).decode(), ["r0", "r1"]),
    ],
)
def test_check_reads_json_or_jsonl_from_stdin(text, ids):
    report = run_cli_json("receipts", "check", "-", stdin=text)
    assert [receipt["id"] for receipt in report["receipts"]] == ids


def test_check_json_output_is_ascii():
    special_id = 'a"\\\x9b闭'
    result = run_cli(
        "receipts",
        "check",
        "-",
        "--json",
        stdin=encode_jsonl([build_receipt(""), build_receipt(special_id, special_id)]).decode(),
    )
    assert result.stdout.isascii()
    assert [
        (receipt["id"], receipt["edges"]) for receipt in json.loads(result.stdout)["receipts"]
    ] == [
        (None, []),
        (special_id, [{"parent": special_id, "status": "resolved"}]),
    ]


@pytest.mark.parametrize("arguments", [["nowhere"], [".", "--catalog", "nowhere"]])
def test_check_rejects_a_missing_path(tmp_path, arguments):
    report = run_cli_json("receipts", "check", *arguments, cwd=tmp_path, expected_exit_code=2)
    assert "nowhere" in report["error"]["message"]


def test_triage_reports_the_matched_token(tmp_path):
    entry = {"code": "disk_full", "match": ["enospc"], "cause": "Full.", "next_command": "df"}
    catalog = write_receipts(tmp_path / "codes.json", {"codes": [entry]})
    report = run_cli_json("receipts", "triage", "--catalog", catalog, stdin="Error: ENOSPC")
    assert [report[key] for key in ("code", "token", "next_command")] == [
        "disk_full",
        "enospc",
        "df",
    ]


def test_emitted_receipts_form_a_trusted_chain(tmp_path):
    def run_emit(*arguments):
        payload = json.dumps({"schema": PAYLOAD_SCHEMA})
        return run_cli(
            "receipts", "emit", "--producer", "me", *arguments, cwd=tmp_path, stdin=payload
        )

    first = run_emit("--goal", GOAL_HASH, "--out", "runs/log.jsonl").stdout.strip()
    (tmp_path / "second.json").write_text(run_emit("--id", "second", "--parent", first).stdout)
    run_emit("--parent", "second", "--out", "third.json")
    assert run_cli_json("receipts", "check", tmp_path)["counts"]["trusted"] == 3


def test_show_reports_the_first_broken_link(project):
    report = run_cli_json("receipts", "show", "r2", "--in", project)
    assert report["first_broken_link"]["reason"] == "r1 → r0: digest mismatch"
    assert report["ancestors"] == ["r1", "r0"]
    assert (
        "digest    FAILS  expected sha256:" in run_cli("receipts", "show", "r1", cwd=project).stdout
    )


def test_show_formats_a_status_without_escape_sequences(project):
    text = run_cli("receipts", "show", "f", cwd=project).stdout
    assert "cause: disk is full" in text
    assert "\x1b" not in text


def test_list_filters_by_trust(project):
    receipts = run_cli_json("receipts", "list", "--trust", "untrusted", cwd=project)["receipts"]
    assert [receipt["id"] for receipt in receipts] == ["r1", "r2"]


def test_handoffs_counts_broken_edges(project):
    assert "2 edges, 1 broken" in run_cli("receipts", "handoffs", cwd=project).stdout


def test_codes_suggests_an_entry_for_a_recurring_code(project):
    assert "add to codes" in run_cli("receipts", "codes", cwd=project).stdout


def test_emit_in_a_subdirectory_cites_a_generated_receipt(harness):
    goal = harness.get_mission(harness.create_submitted_mission()).goal_hash
    (subdirectory := harness.root / "src").mkdir()
    dispatch = run_cli_json("receipts", "list", cwd=subdirectory)["receipts"][0]["id"]
    options = "--producer", "dev", "--parent", dispatch, "--out", "log.jsonl"
    emitted = run_cli_json(
        "receipts", "emit", *options, cwd=subdirectory, stdin=json.dumps({"schema": PAYLOAD_SCHEMA})
    )
    assert emitted["goal_hash"] == goal
    assert (
        run_cli_json("receipts", "show", emitted["receipt_id"], cwd=subdirectory)["trust"]
        == "trusted"
    )


def test_show_prints_the_stored_bytes_of_an_unparseable_generated_file(harness):
    MissionReceiptGenerator(harness.workspace).write_files(harness.create_submitted_mission())
    path = next(get_receipts_directory(harness.workspace).rglob("dispatch-*.json"))
    path.write_text("{ cut short")
    text = run_cli("receipts", "show", f"{path.stem}@{path.parent.name}", cwd=harness.root).stdout
    assert f"{path.name} was edited" in text
    assert text.endswith("{ cut short\n")


def test_triage_rejects_utf16_input(tmp_path):
    catalog = write_receipts(
        tmp_path / "codes.json", {"codes": [{"code": "full", "match": ["no space"]}]}
    )
    command = [MISSIONDECK, "receipts", "triage", "--catalog", catalog]
    result = subprocess.run(command, input="no space".encode("utf-16"), capture_output=True)
    assert (result.returncode, b"UTF-16" in result.stderr) == (2, True)
