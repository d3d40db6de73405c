"""Refs and next commands of agent statuses, structure checks, our catalog, and observations."""

import json
import shlex

import pytest

from missiondeck.receipts.catalog import parse_catalog
from missiondeck.receipts.generated import BUILTIN_CATALOG
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.status.next_command import build_next_command
from tests.support.console import start_console
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import (
    OTHER_GOAL_HASH,
    build_index,
    build_parent_ref,
    build_receipt,
    build_status,
    encode_json,
    encode_jsonl,
    write_receipts,
)

SEARCH = build_receipt("search-1", producer="brave-search")
VERDICT = {"schema": "tau.dag_receipt.v1", "verdict": "BLOCKED"}
UNQUOTED_TEXT = "why's it $(slow); now?"


def build_escalation(*refs):
    request = {
        "project_agent_family": "claude",
        "handler": "gpt-5",
        "question": "Why?",
        "parent_refs": list(refs),
    }
    return build_receipt("turn-2", payload=build_status("needs_agent", needs_agent=request))


@pytest.mark.parametrize(
    ("parents", "expected_status"),
    [
        ([SEARCH], "resolved"),
        ([], "missing"),
        ([SEARCH | {"producer": "other"}], "producer_mismatch"),
        ([SEARCH | {"goal_hash": OTHER_GOAL_HASH}], "goal_mismatch"),
        ([SEARCH | {"emitted_at": "2026-09-07T11:00:00Z"}], "digest_mismatch"),
    ],
)
def test_status_ref_is_resolved_without_changing_trust(parents, expected_status):
    index = build_index(*parents, build_escalation(build_parent_ref(SEARCH)))
    receipt = index.get_receipt("turn-2")
    assert [edge.status for edge in index.explain_status_refs(receipt)] == [expected_status]
    assert (receipt.trust, receipt.parent_refs) == ("trusted", ())
    expected_findings = [] if expected_status == "resolved" else [("agent-status-ref", "notice")]
    assert [(item.rule, item.severity) for item in index.list_findings()] == expected_findings


def test_malformed_status_refs_are_skipped():
    refs = [3, {"receipt_id": []}, build_parent_ref(SEARCH, digest="x"), build_parent_ref(SEARCH)]
    index = build_index(SEARCH, build_escalation(*refs))
    assert len(index.explain_status_refs(index.get_receipt("turn-2"))) == 1


def test_bare_status_without_a_goal_has_its_refs_and_next_command_reported(tmp_path):
    write_receipts(tmp_path / "status.json", build_escalation(build_parent_ref(SEARCH))["payload"])
    result = run_cli("receipts", "check", tmp_path)
    assert (result.returncode, "search-1: missing" in result.stdout) == (0, True)
    assert "--handler gpt-5" in result.stdout
    write_receipts(tmp_path / "search.json", SEARCH)
    assert run_cli_json("receipts", "check", tmp_path)["findings"] == []


@pytest.mark.parametrize(
    ("state", "request_fields"),
    [
        ("needs_brave_search", {"queries": [UNQUOTED_TEXT]}),
        ("needs_agent", {"question": UNQUOTED_TEXT, "handler": "gpt-5"}),
        ("needs_webgpt", {"question": UNQUOTED_TEXT}),
        ("needs_roundtable", {"question": UNQUOTED_TEXT, "immutable_goal": "g", "handlers": ["a"]}),
        (
            "needs_competition",
            {"task": UNQUOTED_TEXT, "immutable_goal": "g", "handlers": ["a"], "criteria": ["c"]},
        ),
    ],
)
def test_next_command_quotes_the_request(state, request_fields):
    command = build_next_command(build_status(state, **{state: request_fields}))
    assert shlex.split(command)[2] == UNQUOTED_TEXT
    malformed_fields = {key: [7] for key in request_fields}
    assert build_next_command(build_status(state, **{state: malformed_fields})) is None


def test_next_command_of_an_unanswered_status_is_shown_and_not_run(tmp_path):
    command = f"touch {tmp_path}/executed"
    items = [{"item": "a", "next_command": " "}, {"item": "b", "next_command": command}]
    status = build_receipt("turn-1", payload=build_status("continuing", not_done=items))
    write_receipts(tmp_path / "log.jsonl", status)
    assert run_cli_json("receipts", "show", "turn-1", "--in", tmp_path)["next_command"] == command
    (entry,) = run_cli_json("receipts", "check", tmp_path)["next_commands"]
    assert (entry["id"], entry["command"]) == ("turn-1", command)
    write_receipts(tmp_path / "log.jsonl", status, build_receipt("turn-2", status))
    assert run_cli_json("receipts", "check", tmp_path)["next_commands"] == []
    assert not (tmp_path / "executed").exists()


async def test_console_shows_status_refs_in_the_lineage(tmp_path):
    escalation = build_escalation(build_parent_ref(SEARCH), build_parent_ref("absent"))
    write_receipts(tmp_path / "log.jsonl", SEARCH, escalation)
    async with start_console(tmp_path, size=(160, 70)) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("Lineage", "status cites absent: missing", "Next command")
        await ui.press_keys("n")
        assert ui.app.clipboard.startswith("skills/ask/run.sh tau-dag 'Why?'")
        await ui.press_keys("left")
        await ui.wait_for_text("Payload", "status cites search-1")


@pytest.mark.parametrize(
    ("document", "expected_exit_code"),
    [
        (build_receipt("child", "absent"), 0),
        (build_receipt("child", "child"), 0),
        (build_receipt("child", triage_code="disk_full"), 1),
        (build_receipt("child", triage_code="unknown_error"), 2),
        (build_receipt("child", "absent", goal=None), 2),
        (VERDICT, 2),
    ],
)
def test_validate_checks_only_the_structure(document, expected_exit_code):
    result = run_cli("receipts", "validate", "-", "--json", stdin=json.dumps(document))
    assert result.returncode == expected_exit_code
    assert json.loads(result.stdout)["valid"] == (expected_exit_code < 2)


def test_catalog_makes_our_codes_valid_for_any_producer(tmp_path):
    catalog_path = tmp_path / "failure_codes.json"
    catalog_path.write_text('{"owner": "ops", "codes": [{"code": "disk_full"}]}')
    for _ in range(2):  # Merging again adds nothing.
        catalog_path.write_text(run_cli("receipts", "catalog", "--merge", catalog_path).stdout)
    assert parse_catalog(catalog_path.read_bytes()).entries[1:] == BUILTIN_CATALOG.entries
    assert json.loads(catalog_path.read_text())["owner"] == "ops"
    write_receipts(
        tmp_path / "a.json", build_receipt("a", triage_code="missiondeck_mission_failed")
    )
    assert run_cli("receipts", "check", tmp_path).returncode == 0
    assert len(run_cli_json("receipts", "catalog")["codes"]) == len(BUILTIN_CATALOG.entries)


def test_observations_follow_their_files_and_raise_no_finding(tmp_path):
    ignored_documents = [VERDICT | {"verdict": "in progress"}, {"verdict": "PASS"}, [VERDICT]]
    log_path, json_path = tmp_path / "log.jsonl", tmp_path / "a.json"
    log_path.write_bytes(encode_jsonl([*ignored_documents, VERDICT]) + b'"schema" "verdict"\n')
    json_path.write_bytes(b"\xef\xbb\xbf" + encode_json(VERDICT) + b"\r\n")
    (tmp_path / "failure_codes.json").write_text("another tool's file")
    index = ReceiptIndex(root=tmp_path, with_observations=True)
    index.update(tmp_path.iterdir())
    expected_locations = [f"{json_path}:1", f"{log_path}:4"]
    assert [item.location for item in index.list_observations()] == expected_locations
    assert (len(index), index.list_findings(), index.problems()) == (0, [], [])

    log_path.write_bytes(log_path.read_bytes() + encode_jsonl([SEARCH]))
    json_path.unlink()
    index.update([log_path, json_path])
    assert [item.location for item in index.list_observations()] == expected_locations[1:]
    assert index.get_receipt("search-1").trust == "trusted"


def test_observation_outside_the_root_is_not_listed(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.json").symlink_to(write_receipts(tmp_path / "outside.json", VERDICT))
    index = ReceiptIndex(root=tmp_path / "project", with_observations=True)
    index.update([tmp_path / "project/a.json"])
    assert (index.list_observations(), index.list_findings()) == ([], [])


async def test_project_with_only_observations_lists_them(tmp_path):
    write_receipts(tmp_path / "project/run.json", VERDICT)
    for _ in range(2):  # The second run can use the cache.
        report = run_cli_json("status", tmp_path / "project")
        assert (report["observations"], report["inbox"]) == (1, [])
    assert run_cli("check", tmp_path / "project").returncode == 0
    report = run_cli_json("receipts", "observations", "--in", tmp_path, "--verdict", "BLOCKED")
    assert [item["schema"] for item in report["observations"]] == [VERDICT["schema"]]
    async with start_console(tmp_path / "project", size=(80, 24)) as ui:
        await ui.wait_for_text("1 observation")
        assert "Nothing to supervise" not in ui.screen_text
        await ui.press_keys("4", "v")
        await ui.wait_for_text("tau.dag_receipt.v1", "BLOCKED", "run.json:1")
        await ui.press_keys("enter")
        await ui.wait_for_text('"verdict"')
