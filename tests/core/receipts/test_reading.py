"""Recognition and validation of receipt documents."""

import json
import os
import subprocess
import sys
from codecs import BOM_UTF8

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MAX_LOG_BYTES
from missiondeck.common.findings import get_exit_code
from missiondeck.receipts.folder import scan
from missiondeck.receipts.index import ReceiptIndex
from tests.support.receipts import (
    GOAL_HASH,
    OTHER_GOAL_HASH,
    PAYLOAD_SCHEMA,
    build_chain,
    build_parent_ref,
    build_receipt,
    encode_json,
    encode_jsonl,
    write_receipts,
)


def index_content(content, *, is_jsonl=False):
    index = ReceiptIndex(ignore_unrelated=False)
    (index.set_jsonl_source if is_jsonl else index.set_json_source)("source", content)
    return index


def list_rule_lines(index):
    return [(finding.rule, finding.line) for finding in index.list_findings()]


def encode_with_payload_value(text):
    return encode_json(build_receipt("r", payload={"schema": PAYLOAD_SCHEMA, "x": "HERE"})).replace(
        b'"HERE"', text
    )


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"schema": "pi.receipt_envelope.v2"}, "schema: input should be"),
        ({"envelope_schema": "x"}, "envelope_schema: is not a key"),
        ({"producer": ""}, "producer: must not be empty"),
        ({"producer": 7}, "producer: input should be a valid string"),
        ({"goal_hash": GOAL_HASH + "\n"}, "goal_hash: must be sha256:"),
        ({"parent_refs": None}, "parent_refs: input should be a valid list"),
        (
            {"parent_refs": [build_parent_ref("p", path="p.json")]},
            "parent_refs.0.path: is not a key",
        ),
        ({"parent_refs": [build_parent_ref("p")], "goal_hash": None}, "goal_hash is required"),
        ({"payload_schema": "other"}, "payload.schema must equal payload_schema"),
        ({"triage_code": ""}, "triage_code: must not be empty"),
    ],
)
def test_malformed_envelope_keeps_its_id_and_reports_the_error(changes, expected_message):
    receipt = index_content(encode_json(build_receipt("r") | changes)).get_receipt("r")
    assert (receipt.trust, receipt.parent_refs) == ("invalid", ())
    assert expected_message in receipt.error


@pytest.mark.parametrize(
    ("timestamp", "trust"),
    [
        ("2024-02-29t23:59:60.123456789012z", "trusted"),
        ("2026-09-07 10:00:00-23:59", "trusted"),
        ("0001-01-01T00:00:00+23:59", "trusted"),
        ("9999-12-31T23:59:60-23:59", "trusted"),
        ("2026-02-29T10:00:00Z", "invalid"),
        ("2026-09-07T24:00:00Z", "invalid"),
        ("2026-09-07T10:00:00+24:00", "invalid"),
        ("2026-09-07T10:00:00.Z", "invalid"),
        ("2026-09-07T10:00:00", "invalid"),
        ("2026-09-07T10:00:00Z\n", "invalid"),
        ("２026-09-07T10:00:00Z", "invalid"),
    ],
)
def test_emitted_at_must_be_rfc3339(timestamp, trust):
    assert (
        index_content(encode_json(build_receipt("r", emitted_at=timestamp))).get_receipt("r").trust
        == trust
    )


@pytest.mark.parametrize(
    ("text", "trust"),
    [
        (b'[{"a": 1, "\\u0061": 1}]', "invalid"),
        (b"[-Infinity]", "invalid"),
        (b'{"\\udc00": 1}', "invalid"),
        (b'"\\ud83d\\ude00"', "trusted"),
        (b'"\\\\ud800 and NaN"', "trusted"),
        (b"1e999", "trusted"),
    ],
)
def test_non_strict_json_is_invalid_at_any_depth(text, trust):
    assert index_content(encode_with_payload_value(text)).get_receipt("r").trust == trust


@pytest.mark.parametrize(("depth", "trusted_count"), [(200, 1), (201, 0), (100_000, 0)])
@pytest.mark.fault
def test_nesting_depth_limit(depth, trusted_count):
    index = index_content(encode_with_payload_value(b"[" * (depth - 2) + b"]" * (depth - 2)))
    assert index.counts() == {
        "trusted": trusted_count,
        "untrusted": 0,
        "invalid": 1 - trusted_count,
    }
    assert all("deeper than the limit" in finding.message for finding in index.list_findings())


@pytest.mark.parametrize(
    ("name", "limit"), [("r.json", MAX_DOCUMENT_BYTES), ("r.jsonl", MAX_LOG_BYTES)]
)
@pytest.mark.fault
def test_oversized_file_is_invalid_and_other_files_are_read(tmp_path, name, limit):
    os.truncate(write_receipts(tmp_path / name, build_receipt("big")), limit + 1)
    write_receipts(tmp_path / "small.json", build_receipt("small"))
    index = scan(tmp_path)
    assert index.counts() == {"trusted": 1, "untrusted": 0, "invalid": 1}
    assert "larger than the limit" in index.problems()[0].reason


def test_bom_crlf_and_blank_lines_are_accepted():
    content = BOM_UTF8 + b"\r\n \r\n".join(map(encode_json, build_chain(3)))
    index = index_content(content, is_jsonl=True)
    assert [(receipt.trust, receipt.primary_copy.line) for receipt in index.list_receipts()] == [
        ("trusted", 1),
        ("trusted", 3),
        ("trusted", 5),
    ]
    assert index.read_document(index.get_receipt("r0").primary_copy) == build_chain(1)[0]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("name", "length"), [("r.json", 1), ("log.jsonl", 3)])
def test_utf16_file_is_reported_once(tmp_path, name, length, encoding):
    (tmp_path / name).write_text(encode_jsonl(build_chain(length)).decode(), encoding)
    (tmp_path / f"other-{name}").write_text('{"name": "shop"}\n', encoding)
    index = ReceiptIndex()
    index.update(tmp_path.iterdir())
    assert [finding.file for finding in index.list_findings()] == [str(tmp_path / name)]
    assert [problem.reason for problem in index.problems(GOAL_HASH)] == [
        f"{name}:1 is invalid: it is UTF-16; save it as UTF-8"
    ]


def test_appended_utf16_line_does_not_affect_earlier_lines():
    index = index_content(
        encode_jsonl(build_chain(2))
        + encode_jsonl([build_receipt("late")]).decode().encode("utf-16"),
        is_jsonl=True,
    )
    assert index.counts() == {"trusted": 2, "untrusted": 0, "invalid": 1}
    assert "UTF-16" in index.problems()[0].reason


def test_truncated_line_is_a_warning_until_it_is_terminated():
    content = encode_jsonl([build_receipt("a")]) + encode_json(build_receipt("b"))[:-9]
    assert list_rule_lines(index_content(content, is_jsonl=True)) == [
        ("receipt-unfinished-line", 2)
    ]
    finished = index_content(content + b"\n", is_jsonl=True)
    assert list_rule_lines(finished) == [("receipt-invalid", 2)]
    assert [problem.kind for problem in finished.problems(GOAL_HASH)] == ["invalid"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"name": "shop", "x": NaN}', []),
        (encode_json({"report": build_receipt("nested")}), []),
        (encode_json([1, build_receipt("element")]), [("receipt-array", 1)]),
        (b"{\n\n // comment\n}", [("receipt-unparseable", 3)]),
        (json.dumps({"name": "shop"}).encode("utf-16"), [("receipt-unparseable", 1)]),
    ],
)
def test_unrelated_json_is_not_a_receipt(content, expected):
    index = index_content(content)
    assert (len(index), list_rule_lines(index)) == (0, expected)


def test_payload_goal_mismatch_is_a_warning():
    index = index_content(
        encode_json(
            build_receipt("r", payload={"schema": PAYLOAD_SCHEMA, "goal_hash": OTHER_GOAL_HASH})
        )
    )
    assert (index.get_receipt("r").trust, list_rule_lines(index)) == (
        "trusted",
        [("receipt-payload-goal", 1)],
    )


@pytest.mark.fault
def test_fifo_is_reported_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    assert list_rule_lines(scan(tmp_path)) == [("receipt-unreadable", None)]


def test_symlink_outside_root_is_rejected(tmp_path):
    project = tmp_path / "project"
    targets = {
        "inside.json": write_receipts(project / "deep/r.json", build_receipt("inside")),
        "outside.json": write_receipts(tmp_path / "r.json", build_receipt("outside")),
        "unrelated.json": write_receipts(tmp_path / "package.json", {"name": "shop"}),
    }
    for name, target in targets.items():
        (project / name).symlink_to(target)
    index = ReceiptIndex(root=project)
    index.update(project / name for name in targets)
    assert (index.get_receipt("inside").trust, index.get_receipt("outside")) == ("trusted", None)
    [problem], [finding] = index.problems(GOAL_HASH), index.list_findings()
    assert "a link that leads outside" in problem.reason
    assert finding.file == str(project / "outside.json")
    assert scan(project / "outside.json").get_receipt("outside").trust == "trusted"


def test_project_scan_ignores_unrelated_json_without_importing_pydantic(tmp_path):
    (tmp_path / "tsconfig.json").write_text("{ // comment\n}")
    (tmp_path / "data.jsonl").write_text("not json\n")
    (tmp_path / "failure_codes.json").write_text("[]")
    script = (
        "import pathlib, sys; from missiondeck.receipts.index import ReceiptIndex;"
        "index = ReceiptIndex(); index.update(pathlib.Path(sys.argv[1]).iterdir());"
        "print(index.list_findings(), 'pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"[] False\n"
    assert get_exit_code(scan(tmp_path).list_findings()) == 1


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def assert_consistent(index):
    counts = index.counts()
    assert (get_exit_code(index.list_findings()) == 2) == (counts["trusted"] < len(index))
    has_broken_chain = any(not problem.is_agent_status for problem in index.problems())
    assert has_broken_chain == (counts["trusted"] < len(index))
    messages = [finding.message for finding in index.list_findings()]
    messages += [problem.reason for problem in index.problems()]
    "".join(messages).encode()  # Raises on a lone surrogate.


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 9), st.binary(max_size=4))),
    st.booleans(),
)
@pytest.mark.fault
def test_corrupted_bytes_yield_consistent_results(edits, is_jsonl):
    content = bytearray(encode_jsonl(build_chain(3 if is_jsonl else 1)))
    for offset, length, replacement in edits:
        content[offset : offset + length] = replacement
    assert_consistent(index_content(bytes(content), is_jsonl=is_jsonl))


@settings(max_examples=200)
@given(
    st.dictionaries(st.sampled_from([*build_receipt("r"), "triage_code"]), JSON_VALUES, max_size=2)
)
@pytest.mark.fault
def test_arbitrary_field_values_yield_consistent_results(changes):
    parent, child = build_chain(2)
    assert_consistent(index_content(encode_jsonl([parent | changes, child]), is_jsonl=True))
