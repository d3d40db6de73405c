"""Building, emitting and saving receipts."""

import json
from codecs import BOM_UTF8

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.receipts.emit import build_envelope, emit
from missiondeck.receipts.folder import scan
from missiondeck.receipts.saving import save
from tests.support.receipts import (
    GOAL_HASH,
    OTHER_GOAL_HASH,
    PAYLOAD_SCHEMA,
    build_index,
    build_receipt,
    encode_json,
    write_receipts,
)

PAYLOAD = {"schema": PAYLOAD_SCHEMA, "note": "Straße\u2028闭"}
FIXED_FIELDS = {"producer": "p", "emitted_at": "2026-09-07T10:00:00Z"}


def test_build_envelope_is_deterministic_and_passes_edge_checks():
    def build_log():
        first = build_envelope(PAYLOAD, receipt_id="a", goal_hash=GOAL_HASH, **FIXED_FIELDS)
        return (
            first + b"\n" + build_envelope(PAYLOAD, receipt_id="b", parents=[first], **FIXED_FIELDS)
        )

    index = build_index()
    index.set_jsonl_source("derived", build_log())
    assert build_log() == build_log()
    [edge] = index.explain_edges(index.get_receipt("b"))
    assert [check.passed for check in edge.checks] == [True] * 5


def test_emit_cites_stored_bytes_and_save_terminates_the_last_line(tmp_path):
    (tmp_path / "p.json").write_bytes(BOM_UTF8 + json.dumps(build_receipt("p"), indent=1).encode())
    log = tmp_path / "log.jsonl"
    log.write_bytes(encode_json(build_receipt("q")))
    save(str(log), emit(scan(tmp_path), PAYLOAD, producer="me", parents=["p", "q"]))
    assert scan(tmp_path).counts() == {"trusted": 3, "untrusted": 0, "invalid": 0}


@pytest.mark.parametrize(
    ("payload", "options", "expected_message"),
    [
        ({}, {}, "must name its format"),
        (PAYLOAD | {"n": float("nan")}, {}, "NaN"),
        (PAYLOAD, {"parents": ["missing"]}, "No receipt has the id missing"),
        (PAYLOAD, {"parents": ["orphan"]}, "orphan is untrusted"),
        (PAYLOAD, {"parents": ["no-goal"]}, "has no goal_hash"),
        (PAYLOAD, {"parents": ["p"], "goal_hash": OTHER_GOAL_HASH}, "has goal_hash"),
        (PAYLOAD, {"receipt_id": "p"}, "already has the id"),
        (PAYLOAD, {"goal_hash": "abc"}, "goal_hash: must be sha256:"),
        (PAYLOAD, {"triage_code": "novel"}, "neither in the catalog nor minted"),
    ],
)
def test_emit_rejects_a_receipt_that_would_not_be_trusted(
    tmp_path, payload, options, expected_message
):
    existing = (
        build_receipt("p"),
        build_receipt("orphan", "missing"),
        build_receipt("no-goal", goal=None),
    )
    write_receipts(tmp_path / "log.jsonl", *existing)
    write_receipts(tmp_path / "failure_codes.json", {"codes": []})
    with pytest.raises(MissiondeckError, match=expected_message):
        emit(scan(tmp_path), payload, producer="me", **options)


def test_save_rejects_a_log_without_receipts(tmp_path):
    log = write_receipts(tmp_path / "events.jsonl", {"seq": 1, "event": "initialized"})
    before = log.read_bytes()
    with pytest.raises(MissiondeckError, match="not a UTF-8 log of receipts"):
        save(str(log), encode_json(build_receipt("q")))
    assert log.read_bytes() == before


@pytest.mark.parametrize("name", ["p.json", "p.txt"])
def test_save_rejects_an_existing_json_file_and_unknown_suffixes(tmp_path, name):
    before = write_receipts(tmp_path / "p.json", build_receipt("p")).read_bytes()
    with pytest.raises(MissiondeckError):
        save(str(tmp_path / name), encode_json(build_receipt("q")))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
