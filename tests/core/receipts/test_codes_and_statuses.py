"""The catalog, signal classification, code usage and agent status validation."""

import hashlib
import json

import pytest

from missiondeck.receipts.catalog import is_minted, parse_catalog
from missiondeck.receipts.folder import scan
from missiondeck.receipts.generated import PRODUCER, WORK_ITEM_FAILED
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.code_usage import list_code_usage
from missiondeck.receipts.triage import classify
from tests.support.receipts import (
    PAYLOAD_SCHEMA,
    build_chain,
    build_index,
    build_parent_ref,
    build_receipt,
    build_status,
    write_receipts,
)


def mint_code(prefix, normalized_signal):
    return f"{prefix}_unclassified_{hashlib.sha256(normalized_signal.encode()).hexdigest()[:8]}"


CATALOG = {
    "codes": [
        {"code": "disk_full", "layer": "build", "match": ["", "No Space"], "next_command": "df"},
        {"code": "offline", "layer": None, "match": ["unreachable"], "cause": "No network."},
        {"code": "FAIL"},
    ],
    "aliases": {mint_code("ask", "over quota"): "disk_full", mint_code("unknown", "odd"): "gone"},
}


@pytest.mark.parametrize(
    ("signal", "layer", "code", "token"),
    [
        ("host unreachable;  NO\n space", None, "disk_full", "No Space"),
        ("host unreachable; no space", "ask", "offline", "unreachable"),
        ('{"code": " offline ", "log": "no space"}', "", "offline", None),
        (
            '{"failure_code": "new", "code": "offline", "log": "no space"}',
            None,
            "disk_full",
            "No Space",
        ),
        ("Over  quota", "ask", "disk_full", None),
        (" ODD ", None, mint_code("unknown", "odd"), None),
        ("odd", " Ops-herdr.bridge 2-", mint_code("ops_herdrbridge_2", "odd"), None),
        ("odd", "...", mint_code("unknown", "odd"), None),
    ],
)
def test_classify_returns_code_and_matched_token(signal, layer, code, token):
    result = classify(signal, parse_catalog(json.dumps(CATALOG).encode()), layer)
    assert (result.code, result.token) == (code, token)
    assert result.entry or is_minted(result.code)


@pytest.mark.parametrize(
    ("code", "producer", "catalog", "trust", "rules"),
    [
        ("disk_full", "tau", CATALOG, "trusted", []),
        ("novel", "tau", CATALOG, "invalid", ["receipt-invalid"]),
        ("FAIL", "tau", CATALOG, "invalid", ["receipt-invalid"]),
        ("a-b_unclassified_0123abcd", "tau", CATALOG, "invalid", ["receipt-invalid"]),
        ("a_b_unclassified_0123abcd", "tau", None, "trusted", []),
        ("FAIL", "tau", None, "invalid", ["receipt-invalid"]),
        ("novel", "tau", None, "trusted", ["receipt-code-unverified"]),
        ("x", "tau", {"codes": [{}]}, "trusted", ["receipt-catalog", "receipt-code-unverified"]),
        (WORK_ITEM_FAILED, PRODUCER, CATALOG, "trusted", []),
        (WORK_ITEM_FAILED, PRODUCER, None, "trusted", []),
        (WORK_ITEM_FAILED, "tau", CATALOG, "invalid", ["receipt-invalid"]),
    ],
)
def test_triage_code_determines_trust_and_findings(tmp_path, code, producer, catalog, trust, rules):
    write_receipts(tmp_path / "r.json", build_receipt("r", producer=producer, triage_code=code))
    if catalog:
        write_receipts(tmp_path / "b/failure_codes.json", catalog)
        write_receipts(tmp_path / "a/deeper/failure_codes.json", {"codes": [{"code": code}]})
    index = scan(tmp_path)
    assert (index.get_receipt("r").trust, [finding.rule for finding in index.list_findings()]) == (
        trust,
        rules,
    )


def write_failures(directory, count, catalog=CATALOG):
    write_receipts(directory / "failure_codes.json", catalog)
    write_receipts(directory / "log.jsonl", *build_chain(count, payload=build_status("failed")))


def test_minted_code_in_one_receipt_is_not_recurring(tmp_path):
    write_failures(tmp_path, 1)
    assert [usage.is_recurring for usage in list_code_usage(scan(tmp_path))] == [False]


def test_recurring_code_suggests_an_entry_that_matches_its_signal(tmp_path):
    write_failures(tmp_path, 2)
    offline = [build_receipt(receipt_id, triage_code="offline") for receipt_id in "abc"]
    write_receipts(tmp_path / "offline.jsonl", *offline)
    recurring, _ = list_code_usage(scan(tmp_path))
    catalog = parse_catalog(f'{{"codes": [{recurring.entry_to_add}]}}'.encode())
    assert classify("The disk is full", catalog).entry.cause == "disk is full"


def test_aliased_code_is_not_recurring(tmp_path):
    write_failures(tmp_path, 2, CATALOG | {"aliases": {FAILURE["triage"]["code"]: "disk_full"}})
    [usage] = list_code_usage(scan(tmp_path))
    assert (usage.is_recurring, usage.alias_of, usage.next_command) == (False, "disk_full", "df")


def test_listed_code_reports_cause_and_token(tmp_path):
    write_receipts(tmp_path / "failure_codes.json", CATALOG)
    payload = {"schema": PAYLOAD_SCHEMA, "error": "Host UNREACHABLE"}
    write_receipts(tmp_path / "r.json", build_receipt("r", payload=payload, triage_code="offline"))
    [usage] = list_code_usage(scan(tmp_path))
    assert (usage.cause, usage.token) == ("No network.", "unreachable")


SEARCH_REF = build_parent_ref("s", expected_producer="brave-search", receipt_path="s.json")
AGENT_REQUEST = {
    "project_agent_family": "claude",
    "handler": "gpt-5",
    "question": "?",
    "parent_refs": [SEARCH_REF],
}
REMAINING_ITEMS = [{"item": "docs", "next_command": "make docs"}]
FAILURE = build_status("failed")["failure"]


@pytest.mark.parametrize(
    ("payload", "expected_message"),
    [
        (build_status("done", failure=None, not_done=[], plain_answer="Yes"), None),
        (build_status("continuing", not_done=REMAINING_ITEMS), None),
        (build_status("needs_agent", needs_agent=AGENT_REQUEST), None),
        (build_status("done", proof=[]), "needs a non-empty proof"),
        (
            build_status("done", not_done=REMAINING_ITEMS),
            "not_done is allowed only in the state continuing",
        ),
        (build_status("done", failure=FAILURE), "failure is allowed only in the state failed"),
        (build_status("done", changed=[]), "changed"),
        (build_status("failed", failure=FAILURE | {"escalation_rung": True}), "escalation_rung"),
        (build_status("failed", failure={"triage": {"code": "x", "cause": "y"}}), "unverified"),
        (
            build_status("needs_agent", needs_agent=AGENT_REQUEST | {"handler": "claude-4"}),
            "start with gpt-",
        ),
        (
            build_status(
                "needs_webgpt", needs_webgpt={"question": "?", "parent_refs": [SEARCH_REF]}
            ),
            "ask",
        ),
        (build_status("resting"), "state"),
    ],
)
def test_status_schema_violation_is_a_warning(payload, expected_message):
    for index in (build_index(build_receipt("r", payload=payload)), build_index(payload)):
        assert index.counts()["trusted"] == len(index)
        actual = [
            (finding.severity, expected_message in finding.message)
            for finding in index.list_findings()
            if finding.rule != "agent-status-ref"
        ]
        assert actual == ([("warning", True)] if expected_message else [])


def test_catalog_symlink_outside_root_is_used_only_if_explicit(tmp_path):
    receipts = write_receipts(tmp_path / "project/r.json", build_receipt("r"))
    link = receipts.with_name("failure_codes.json")
    link.symlink_to(write_receipts(tmp_path / "elsewhere.json", CATALOG))
    discovered, explicit = (
        ReceiptIndex(root=link.parent, catalog=catalog) for catalog in (None, link)
    )
    for index in (discovered, explicit):
        index.update([receipts, link])
    assert (discovered.catalog, explicit.list_findings()) == (None, [])
    assert explicit.catalog
    assert ["leads outside" in finding.message for finding in discovered.list_findings()] == [True]


def test_missing_proof_path_inside_root_is_a_notice(tmp_path):
    proof = ["r.json", "out/gone.txt", "../outside.txt", "https://ci.example/1", "all tests pass"]
    write_receipts(
        tmp_path / "r.json", build_receipt("r", payload=build_status("done", proof=proof))
    )
    (finding,) = scan(tmp_path).list_findings()
    assert finding.severity == "notice"
    assert "out/gone.txt" in finding.message
