"""With memory and CPU limits: oversized input is rejected, and no valid input is quadratic."""

import json
import os

import pytest

from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MAX_LOG_BYTES
from tests.support.acp import build_folder
from tests.support.confinement import limit_resources
from tests.support.programs import run_cli_json
from tests.support.receipts import (
    OTHER_GOAL_HASH,
    build_parent_ref,
    build_receipt,
    build_status,
    encode_json,
    encode_jsonl,
    write_receipts,
)

pytestmark = pytest.mark.fault

FILLER_BYTES = MAX_DOCUMENT_BYTES - 10_000
STRICT_LIMITS = {"megabytes": 400, "cpu_seconds": 5}


def list_finding_messages(*command, expected_exit_code, **limits):
    findings = run_cli_json(
        *command, expected_exit_code=expected_exit_code, under=limit_resources(**limits)
    )["findings"]
    return [finding["message"] for finding in findings]


@pytest.mark.parametrize("is_huge", [False, True])
@pytest.mark.parametrize(
    "name",
    ["events.jsonl", "protocol.json", "review.md", "deliverables/adr.md", "r.json", "r.jsonl"],
)
def test_file_over_the_size_limit(tmp_path, name, is_huge):
    build_folder(tmp_path)
    write_receipts(tmp_path / "r.json", build_receipt("a"))
    write_receipts(tmp_path / "r.jsonl", build_receipt("b"))
    limit = MAX_LOG_BYTES if name.endswith(".jsonl") else MAX_DOCUMENT_BYTES
    os.truncate(tmp_path / name, 1 << 36 if is_huge else limit + 1)
    (message,) = list_finding_messages("check", tmp_path, expected_exit_code=2, **STRICT_LIMITS)
    assert f"limit of {limit >> 20} MB" in message


@pytest.mark.parametrize("depth", [201, 1_000_000])
@pytest.mark.parametrize("name", ["events.jsonl", "protocol.json", "r.json"])
def test_json_over_the_depth_limit(tmp_path, name, depth):
    folder = build_folder(tmp_path)
    write_receipts(tmp_path / "r.json", build_receipt("a"))
    folder.write_file(name, f'{{"deep": {"[" * depth}{"]" * depth},' + folder.read_file(name)[1:])
    (message,) = list_finding_messages("check", tmp_path, expected_exit_code=2, **STRICT_LIMITS)
    assert "200" in message


def test_too_many_participants(tmp_path):
    build_folder(tmp_path).update_protocol(participants=list(map(str, range(300_000))))
    assert (
        "limit is 1,000"
        in list_finding_messages("check", tmp_path, expected_exit_code=2, **STRICT_LIMITS)[0]
    )


@pytest.mark.parametrize("command", [("check", "-"), ("triage", "--catalog", "codes.json")])
def test_unbounded_standard_input(tmp_path, command):
    (tmp_path / "codes.json").write_text('{"codes": []}')
    under = [*limit_resources(**STRICT_LIMITS), "sh", "-c", '"$@" < /dev/zero', "sh"]
    result = run_cli_json("receipts", *command, expected_exit_code=2, under=under, cwd=tmp_path)
    assert "limit of" in result["error"]["message"]


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", " "),
        ("", " \n"),
        ("", "1"),
        ("- [resolved]", "\n"),
        ("", "- [resolved]" + " " * 50 + "\n"),
        ("## ", "a - "),
        ("Status:", " "),
        ("", "## Context" + " " * 50 + "\n"),
        ("", "xtodo"),
    ],
)
def test_markdown_just_below_the_limit(tmp_path, start, unit):
    folder = build_folder(tmp_path)
    for name in ("review.md", "readiness.md", "conclusion.md", "decisions.md", folder.ref):
        folder.append_text(name, start + unit * (FILLER_BYTES // len(unit)))
    (message,) = list_finding_messages("check", tmp_path, expected_exit_code=2)
    assert "sha256" in message


@pytest.mark.parametrize(
    "filler",
    [
        lambda: json.dumps("\\ud800" * (FILLER_BYTES // 7)),
        lambda: json.dumps(dict.fromkeys(map(str, range(FILLER_BYTES // 14)), 0)),
        lambda: "[" + ",".join(["[" * 190 + "]" * 190] * (FILLER_BYTES // 1500)) + "]",
        lambda: "[" + ",".join(["9" * 4000] * (FILLER_BYTES // 4001)) + "]",
    ],
    ids=["escapes", "keys", "nests", "digits"],
)
def test_json_just_below_the_limits(tmp_path, filler):
    folder, text = build_folder(tmp_path), filler()
    folder.replace_text("protocol.json", '"objective":', f'"other": {text}, "objective":')
    (tmp_path / "r.json").write_bytes(
        encode_json(build_receipt("a")).replace(b'"step a"', text.encode())
    )
    assert list_finding_messages("check", tmp_path, expected_exit_code=0) == []


@pytest.mark.parametrize(
    "build_receipts",
    [
        lambda index: [build_receipt(f"r{index}", f"absent{index}")],
        lambda index: [build_receipt(f"r{index}", f"r{index}")],
        lambda index: [build_receipt(f"r{index}", payload=build_status("needs_human"), extra=1)],
        lambda index: [
            build_receipt("one"),
            build_receipt(f"r{index}", build_parent_ref("one", digest=OTHER_GOAL_HASH)),
        ],
    ],
    ids=["missing parents", "cycles", "invalid", "copies of one parent"],
)
def test_many_independent_receipt_errors(tmp_path, build_receipts):
    count = 20_000
    (tmp_path / "log.jsonl").write_bytes(
        encode_jsonl(receipt for index in range(count) for receipt in build_receipts(index))
    )
    assert len(list_finding_messages("receipts", "check", tmp_path, expected_exit_code=2)) == count
    # Threads reserve address space that they never use.
    counts = run_cli_json("status", tmp_path, under=limit_resources(megabytes=2000))["receipts"]
    assert counts["untrusted"] + counts["invalid"] == count
