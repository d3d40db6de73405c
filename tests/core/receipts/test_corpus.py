"""The shared conformance corpus. Skipped if it is not installed."""

import json

from missiondeck.common.findings import get_exit_code
from missiondeck.receipts.catalog import parse_catalog
from missiondeck.receipts.folder import scan
from missiondeck.receipts.triage import classify
from tests.support.programs import require_shared_path


def load_cases(name):
    return map(json.loads, require_shared_path(f"corpus/{name}.jsonl").read_bytes().splitlines())


def test_receipts_corpus(tmp_path):
    for case in load_cases("receipts"):
        directory = tmp_path / case["name"]
        for name, text in case["files"].items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(text.encode())
        index = scan(directory)
        actual = {
            receipt.id: {"trust": receipt.trust}
            | ({} if receipt.error else {"edges": list(receipt.edge_statuses)})
            for receipt in index.list_receipts()
            if receipt.id
        }
        exit_code = get_exit_code(index.list_findings())
        assert {"exit": exit_code, "receipts": actual} == case["expect"], directory


def test_triage_corpus():
    for case in load_cases("triage"):
        catalog = parse_catalog(json.dumps(case["catalog"]).encode())
        result = classify(case["signal"], catalog, case["layer"])
        assert {key: getattr(result, key) for key in case["expect"]} == case["expect"], case["name"]
