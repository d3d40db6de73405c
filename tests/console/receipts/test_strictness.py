"""What the `receipts` commands refuse, and how they report an edited parent."""

import json

import pytest

from missiondeck.receipts.catalog import Catalog, CatalogEntry
from missiondeck.receipts.emit import EmitError, emit
from missiondeck.receipts.folder import scan
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.triage import classify
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import build_chain, build_status, write_receipts


@pytest.mark.parametrize(
    "status",
    [
        build_status("done", proof=[]),
        build_status("done", changed=[]),
        build_status("finished"),
        build_status("needs_human", needs_human={"action": "Decide"}),
        build_status("failed", failure={"triage": {"code": "unknown_error", "cause": "It broke"}}),
    ],
)
def test_emit_refuses_an_illegal_status(status):
    with pytest.raises(EmitError, match=r"not a legal pi\.agent_status\.v1"):
        emit(ReceiptIndex(), status, producer="builder")


def test_emit_accepts_a_question_without_changes():
    line = emit(ReceiptIndex(), build_status("needs_human", changed=[]), producer="builder")
    assert json.loads(line)["payload"]["changed"] == []


@pytest.mark.parametrize("signal", ["It  broke", '{"code": "unknown_error"}'])
def test_triage_mints_a_code_with_a_cause_instead_of_a_vague_one(signal):
    minted_code = classify(signal, None).code
    entries = [CatalogEntry("unknown_error", match=("broke",))]
    result = classify(signal, Catalog(entries, {minted_code: "unknown_error"}))
    assert (result.code, result.entry) == (minted_code, None)
    assert result.cause == f"Unclassified failure: {' '.join(signal.split())}"


def test_check_of_one_input_without_receipts_is_an_error(tmp_path):
    write_receipts(tmp_path / "other.json", {"name": "shop"})
    assert run_cli("receipts", "check", ".", cwd=tmp_path).returncode == 0
    for path in ("other.json", "-"):
        report = run_cli_json(
            "receipts", "check", path, cwd=tmp_path, stdin="", expected_exit_code=2
        )
        assert [finding["rule"] for finding in report["findings"]][-1] == "receipt-none"
    write_receipts(tmp_path / "status.json", build_status("done"))
    assert run_cli("receipts", "check", "status.json", cwd=tmp_path).returncode == 0


def test_an_edited_parent_is_the_suspect(tmp_path):
    chain = build_chain(3)
    chain[1]["payload"]["note"] = "edited"
    write_receipts(tmp_path / "log.jsonl", *chain).rename(tmp_path / "LOG.JSONL")
    assert [receipt.id for receipt in scan(tmp_path).list_suspects()] == ["r1"]
    listed = run_cli_json("receipts", "list", cwd=tmp_path)["receipts"]
    assert [(entry["trust"], entry["suspect"]) for entry in listed] == [
        ("trusted", False),
        ("trusted", True),
        ("untrusted", False),
    ]
    assert "r1 is the suspect" in run_cli("receipts", "check", ".", cwd=tmp_path).stdout
    assert "but the suspect" in run_cli("receipts", "show", "r1", cwd=tmp_path).stdout
