"""An incrementally updated index equals a full scan."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.parsing import blocks, documents
from missiondeck.receipts.parsing.store import ReceiptChangedError
from tests.support.receipts import (
    OTHER_GOAL_HASH,
    build_chain,
    build_parent_ref,
    build_receipt,
    build_status,
    encode_json,
    encode_jsonl,
    write_receipts,
)

IDS = st.sampled_from("abcde")
FILES = st.sampled_from(["a.jsonl", "b.jsonl", "c.json", "d.json"])
CATALOGS = st.sampled_from(["failure_codes.json", "deep/failure_codes.json"])
VARIATIONS = st.sampled_from(
    [{}] * 8
    + [
        {"goal": OTHER_GOAL_HASH},
        {"extra": 1},
        {"triage_code": "listed"},
        {"payload": build_status("failed")},
    ]
)
PARENTS = st.lists(IDS | IDS.map(lambda name: build_parent_ref(build_receipt(name))), max_size=2)
LINE = st.builds(
    lambda name, parents, variation, sort: json.dumps(
        build_receipt(name, *parents, **variation), sort_keys=sort
    ),
    IDS,
    PARENTS,
    VARIATIONS,
    st.booleans(),
) | st.sampled_from(["", "{}", "broken", json.dumps(build_status("needs_human"))])
STEPS = st.one_of(
    st.tuples(st.just("append"), FILES, LINE.map(lambda text: text + "\n")),
    st.tuples(st.just("append"), FILES, LINE),
    st.tuples(st.just("write"), FILES, st.lists(LINE, max_size=4).map("\n".join)),
    st.tuples(st.just("write"), CATALOGS, st.sampled_from(["[]", '{"codes": []}'])),
    st.tuples(st.just("write"), CATALOGS, st.just('{"codes": [{"code": "listed"}]}')),
    st.tuples(st.just("edit"), FILES, st.integers(0, 2000)),
    st.tuples(st.just("delete"), FILES | CATALOGS, st.none()),
)


def get_trust_states(index):
    return {
        receipt.key: (
            receipt.copies,
            receipt.error,
            receipt.edge_statuses,
            receipt.trust,
            receipt.own_causes,
            receipt.root_cause,
            receipt.origin_key,
        )
        for receipt in index.list_receipts()
    }


def get_index_state(index):
    goals = {
        goal: (
            [receipt.key for receipt in index.list_goal_receipts(goal)],
            index.count_goal_receipts(goal),
        )
        for goal in index.list_goal_hashes()
    }
    codes = {
        code: {receipt.key for receipt in group}
        for code, group in index.group_by_triage_code().items()
    }
    lists = (
        index.problems(),
        index.list_findings(),
        index.list_handoffs(),
        index.list_producer_schemas(),
    )
    return get_trust_states(index), goals, codes, lists


def is_trusted(index, key, path=()):
    """Compute trust directly from its definition, as a reference for the resolver."""
    receipt = index.get_receipt(key)
    is_locally_valid = not (receipt.error or receipt.is_ambiguous) and set(
        receipt.edge_statuses
    ) <= {"resolved"}
    return (
        is_locally_valid
        and key not in path
        and all(is_trusted(index, parent, (*path, key)) for parent, *_ in receipt.parent_refs)
    )


def apply_step(action, path, argument):
    before = path.read_bytes() if path.exists() else b""
    path.parent.mkdir(exist_ok=True)
    if action == "delete":
        path.unlink(missing_ok=True)
    elif action == "edit":
        offset = argument % max(1, len(before))
        path.write_bytes(before[:offset] + b"x" + before[offset + 1 :])
    else:
        path.write_bytes((before if action == "append" else b"") + argument.encode())


@settings(max_examples=200)
@given(st.lists(st.lists(STEPS, min_size=1, max_size=3), min_size=3, max_size=10), st.booleans())
def test_incremental_updates_equal_a_full_scan(batches, ignore_unrelated):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIZE", 500)
        directory, incremental = Path(name), ReceiptIndex(ignore_unrelated=ignore_unrelated)
        for batch in batches:
            before, changed = get_trust_states(incremental), set()
            for action, file, argument in batch:
                apply_step(action, directory / file, argument)
            # Update one file at a time, while other changed files are still unreported.
            for _, file, _ in batch:
                changed |= incremental.update([directory / file])
            full_scan = ReceiptIndex(ignore_unrelated=ignore_unrelated)
            full_scan.update(directory.rglob("*.json*"))
            assert get_index_state(incremental) == get_index_state(full_scan)
            after = get_trust_states(incremental)
            assert changed >= {key for key in before | after if before.get(key) != after.get(key)}
            for receipt in incremental.list_receipts():
                assert (receipt.trust == "trusted") == is_trusted(incremental, receipt.key)


@settings(max_examples=150)
@given(st.lists(st.tuples(IDS, st.none() | st.lists(IDS, max_size=2)), min_size=8, max_size=25))
def test_incremental_cycle_detection_equals_a_full_scan(changes):
    incremental, lines_by_id = ReceiptIndex(), {}
    for name, parents in changes:
        lines_by_id[name] = (
            b"" if parents is None else encode_jsonl([build_receipt(name, *parents)])
        )
        incremental.set_jsonl_source("log", b"".join(lines_by_id.values()))
        full_scan = ReceiptIndex()
        full_scan.set_jsonl_source("log", b"".join(lines_by_id.values()))
        assert get_index_state(incremental) == get_index_state(full_scan)
        for receipt in incremental.list_receipts():
            assert (receipt.trust == "trusted") == is_trusted(incremental, receipt.key)


@pytest.fixture
def parsed_documents(monkeypatch):
    """Record each document that is passed to `parse_json`."""
    calls, parse = [], documents.parse_json
    monkeypatch.setattr(
        documents, "parse_json", lambda content: (calls.append(content), parse(content))[1]
    )
    return calls


def test_append_and_edit_parse_few_documents_and_change_only_descendants(
    tmp_path, parsed_documents
):
    chain = build_chain(2000)
    log = write_receipts(tmp_path / "log.jsonl", build_receipt("aside"), *chain)
    index = ReceiptIndex()
    index.update([log])
    parsed_documents.clear()

    original = log.read_bytes() + encode_jsonl([build_receipt("new", chain[-1])])
    log.write_bytes(original)
    assert index.update([log]) == {"new"}

    log.write_bytes(original.replace(b'"step r1000"', b'"Step r1000"'))
    assert index.update([log]) == {f"r{n}" for n in range(1000, 2000)} | {"new"}
    assert index.counts() == {"trusted": 1002, "untrusted": 1000, "invalid": 0}
    assert len(parsed_documents) < 300

    log.write_bytes(original)
    index.update([log])
    version = index.version
    assert (index.problems(), index.update([log]), index.version) == ([], set(), version)


def test_file_receipt_resolves_against_an_in_memory_source(tmp_path):
    parent, child = build_chain(2)
    index = ReceiptIndex()
    index.update([write_receipts(tmp_path / "child.json", child)])
    assert index.set_jsonl_source("mission", encode_jsonl([parent])) == {"r0", "r1"}
    assert index.get_receipt("r1").trust == "trusted"
    assert index.read_stored_bytes(index.get_receipt("r0").primary_copy) == encode_json(parent)
    assert index.remove_sources(["mission"]) == {"r0", "r1"}
    assert index.get_receipt("r1").edge_statuses == ("missing",)


def test_reading_a_changed_file_raises(tmp_path):
    index = ReceiptIndex()
    index.update([write_receipts(tmp_path / "r.json", build_receipt("r"))])
    write_receipts(tmp_path / "r.json", build_receipt("r", producer="someone"))
    with pytest.raises(ReceiptChangedError):
        index.read_document(index.get_receipt("r").primary_copy)
