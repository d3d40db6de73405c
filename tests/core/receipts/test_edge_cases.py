"""Format edge cases. Each is a set of files, the expected exit code and each receipt's trust."""

import json
from codecs import BOM_UTF8

import pytest

from missiondeck.common.findings import get_exit_code
from missiondeck.receipts.folder import scan
from tests.support.receipts import (
    OTHER_GOAL_HASH,
    build_parent_ref,
    build_receipt,
    build_status,
    compute_digest,
    encode_json,
    encode_jsonl,
)

RECEIPT_A = encode_json(build_receipt("a"))
TRUSTED, TRUSTED_WITH_WARNING, INVALID = (0, "trusted"), (1, "trusted"), (2, "invalid")
BOTH_TRUSTED, CHILD_UNTRUSTED = (0, "trusted trusted"), (2, "trusted untrusted")
SEARCH_REF = build_parent_ref("x", expected_producer="brave-search")


def scan_trust(path):
    index = scan(path)
    receipts = sorted(index.list_receipts(), key=lambda receipt: receipt.id or "")
    return get_exit_code(index.list_findings()), " ".join(receipt.trust for receipt in receipts)


def encode_child(parent_bytes):
    return encode_json(
        build_receipt("b", build_parent_ref("a", digest=compute_digest(parent_bytes)))
    )


def build_files(**fields):
    return {"a.json": encode_json(build_receipt("a", **fields))}


def build_files_with_code(code, catalog):
    return build_files(triage_code=code) | {"failure_codes.json": json.dumps(catalog).encode()}


def build_status_files(state, **extra_fields):
    return build_files(payload=build_status(state, **extra_fields))


def build_failure(code="a_unclassified_0123abcd", **extra_fields):
    return {"triage": {"code": code, "cause": "full"}, **extra_fields}


def build_agent_request_files(family, handler, *refs):
    fields = {"project_agent_family": family, "handler": handler, "question": "?"}
    return build_status_files("needs_agent", needs_agent=fields | {"parent_refs": refs})


CASES = {
    "an empty file": ({"x.json": b""}, (1, "")),
    "an empty log": ({"x.jsonl": BOM_UTF8 + b"\r\n \n"}, (0, "")),
    "scalars": ({"x.jsonl": b'1\nnull\n"pi.receipt_envelope.v1"\n'}, (0, "")),
    "unrelated non-strict JSON": ({"x.json": b'{"a": NaN, "a": "\\ud800"}'}, (0, "")),
    "an array in an array": ({"x.json": b"[[%b]]" % RECEIPT_A}, (0, "")),
    "an array on a line": ({"x.jsonl": b"[1, %b]\n" % RECEIPT_A}, (1, "")),
    "two documents in one": ({"x.json": RECEIPT_A + b"\n" + RECEIPT_A}, INVALID),
    "CR is not a line terminator": ({"x.jsonl": RECEIPT_A + b"\r" + RECEIPT_A + b"\n"}, INVALID),
    "a BOM on line 2": ({"x.jsonl": b"\n" + BOM_UTF8 + RECEIPT_A + b"\n"}, INVALID),
    "Latin-1": ({"x.json": RECEIPT_A.replace(b"step a", b"\xe9")}, INVALID),
    "truncated within a character": (
        {"x.jsonl": RECEIPT_A + b"\n" + RECEIPT_A[:90] + b"\xe2\x82"},
        TRUSTED_WITH_WARNING,
    ),
    "both keys, null": ({"x.json": b'{"receipt_id": null, "payload_schema": null}'}, INVALID),
    "a directory named as a file": ({"x.json/node_modules/a.json": RECEIPT_A}, TRUSTED),
    "a key repeated by an escape": (
        {"x.json": RECEIPT_A.replace(b'"note"', b'"sch\\u0065ma"')},
        INVALID,
    ),
    "a lone surrogate in a key": ({"x.json": RECEIPT_A.replace(b"note", b"\\udc00")}, INVALID),
    "an escaped backslash": (
        {"x.json": RECEIPT_A.replace(b"note", b"\\\\ud800\\ud83d\\ude00")},
        TRUSTED,
    ),
    "a huge number": ({"x.json": RECEIPT_A.replace(b'"step a"', b"1e999")}, TRUSTED),
    "blank text": (build_files(producer=" "), TRUSTED),
    "a hash and a newline": (build_files(goal=OTHER_GOAL_HASH + "\n"), INVALID),
    "a leap second in year 9999": (build_files(emitted_at="9999-12-31t23:59:60.5-23:59"), TRUSTED),
    "the minimum date": (build_files(emitted_at="0001-01-01 00:00:00+23:59"), TRUSTED),
    "no leap year": (build_files(emitted_at="1900-02-29T00:00:00Z"), INVALID),
    "non-ASCII digits": (build_files(emitted_at="٢٠٢٦-09-07T10:00:00Z"), INVALID),
    "a payload's mistyped goal": (
        build_files(payload={"schema": "s", "goal_hash": 0}),
        TRUSTED_WITH_WARNING,
    ),
    "only a payload's goal": (
        build_files(goal=None, payload={"schema": "s", "goal_hash": "x"}),
        TRUSTED,
    ),
    "a line digest excludes the BOM": (
        {"a.jsonl": BOM_UTF8 + RECEIPT_A + b"\n", "b.json": encode_child(RECEIPT_A)},
        BOTH_TRUSTED,
    ),
    "an ending that is not stored": (
        {"a.jsonl": RECEIPT_A, "b.json": encode_child(RECEIPT_A + b"\n")},
        CHILD_UNTRUSTED,
    ),
    "LF for CRLF": (
        {"a.jsonl": RECEIPT_A + b"\r\n", "b.json": encode_child(RECEIPT_A + b"\n")},
        CHILD_UNTRUSTED,
    ),
    "half a CRLF": (
        {"a.jsonl": RECEIPT_A + b"\r\n", "b.json": encode_child(RECEIPT_A + b"\r")},
        CHILD_UNTRUSTED,
    ),
    "a file's newline counts": (
        {"a.json": RECEIPT_A + b"\n", "b.json": encode_child(RECEIPT_A)},
        CHILD_UNTRUSTED,
    ),
    "a later copy's ending": (
        {
            "a.json": RECEIPT_A,
            "a.jsonl": RECEIPT_A + b"\r\n",
            "b.json": encode_child(RECEIPT_A + b"\r\n"),
        },
        BOTH_TRUSTED,
    ),
    "null is not absent": (build_files(triage_code=None) | {"c.json": RECEIPT_A}, (2, "untrusted")),
    "a parent with a warning": (
        build_files(triage_code="x") | {"b.jsonl": encode_jsonl([build_receipt("b", "a")])},
        (1, BOTH_TRUSTED[1]),
    ),
    "a vague code, no catalog": (build_files(triage_code="FAIL"), INVALID),
    "an empty catalog": (build_files_with_code("x", {"codes": []}), INVALID),
    "an alias is not a code": (
        build_files_with_code("x", {"codes": [{"code": "y"}], "aliases": {"x": "y"}}),
        INVALID,
    ),
    "an entry with no code": (
        build_files_with_code("x", {"codes": [{"code": "x"}, {}]}),
        TRUSTED_WITH_WARNING,
    ),
    "a bare underscore as prefix": (
        build_files_with_code("__unclassified_0123abcd", {"codes": []}),
        TRUSTED,
    ),
    "no prefix": (build_files_with_code("_unclassified_0123abcd", {"codes": []}), INVALID),
    "the longest answer": (build_status_files("done", answer="😀" * 300), TRUSTED),
    "too long an answer": (build_status_files("done", answer="x" * 301), TRUSTED_WITH_WARNING),
    "a null list": (build_status_files("needs_human", proof=None), TRUSTED_WITH_WARNING),
    "null and empty in another state": (
        build_status_files("done", failure=None, not_done=[]),
        TRUSTED,
    ),
    "a missing proof path": (build_status_files("done", proof=["out/report.txt"]), TRUSTED),
    "a boolean escalation_rung": (
        build_status_files("failed", failure=build_failure(escalation_rung=True)),
        TRUSTED_WITH_WARNING,
    ),
    "an unverified failure": (
        build_status_files("failed", failure=build_failure("disk_full")),
        TRUSTED_WITH_WARNING,
    ),
    "the other family": (build_agent_request_files("claude", "gpt-5", SEARCH_REF), TRUSTED),
    "the same family": (
        build_agent_request_files("claude", "claude-x", SEARCH_REF),
        TRUSTED_WITH_WARNING,
    ),
    "no search cited": (build_agent_request_files("openai", "claude-x"), TRUSTED_WITH_WARNING),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_exit_code_and_trust(tmp_path, files, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert scan_trust(tmp_path) == expected
