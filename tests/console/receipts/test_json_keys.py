"""The `--json` keys of `missiondeck receipts` are released names."""

import json

import pytest

from tests.support.programs import run_cli_json
from tests.support.receipts import (
    PAYLOAD_SCHEMA,
    build_chain,
    build_receipt,
    build_status,
    write_receipts,
)


@pytest.fixture
def project(tmp_path):
    failures = (build_receipt(name, payload=build_status("failed")) for name in "fg")
    write_receipts(tmp_path / "log.jsonl", *build_chain(2), *failures)
    return tmp_path


def test_check_keys(tmp_path):
    write_receipts(tmp_path / "orphan.json", build_receipt("orphan", "absent"))
    report = run_cli_json("receipts", "check", ".", cwd=tmp_path, expected_exit_code=2)
    assert list(report) == ["receipts", "counts", "findings", "next_commands", "observations"]
    assert list(report["receipts"][0]) == ["id", "trust", "edges", "file", "line"]
    assert list(report["findings"][0]) == ["rule", "severity", "file", "line", "message"]


def test_handoff_keys(project):
    assert run_cli_json("receipts", "handoffs", cwd=project)["handoffs"] == [
        {"giver": "builder", "taker": "builder", "schema": PAYLOAD_SCHEMA, "edges": 1, "broken": 0}
    ]


def test_edge_check_keys(project):
    [edge] = run_cli_json("receipts", "show", "r1", cwd=project)["edges"]
    assert list(edge) == ["parent", "status", "checks"]
    assert list(edge["checks"][0]) == ["name", "expected", "found", "passed"]


def test_code_usage_keys(project):
    [usage] = run_cli_json("receipts", "codes", cwd=project)["codes"]
    assert list(usage) == [
        *("code", "standing", "seen", "latest", "cause", "next_command", "token"),
        *("alias_of", "entry_to_add", "alias_to_add"),
    ]
    assert list(json.loads(usage["entry_to_add"])) == [
        *("code", "layer", "match", "cause", "next_command", "recoverable", "not_this"),
    ]
