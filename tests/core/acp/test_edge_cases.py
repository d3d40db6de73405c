"""Edge cases of the format. Each case modifies a valid folder and states the expected exit code."""

import hashlib
import json

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.common.findings import get_exit_code
from tests.support.acp import GATES, build_folder, make_deliverable_text


def validate_folder(folder):
    return get_exit_code(read_folder(folder).findings)


@pytest.mark.parametrize(
    ("line", "exit_code_before_acceptance", "exit_code_after_acceptance"),
    [
        ("\t12)   **[BLOCKING]** x", 0, 2),
        ("-[Unresolved]x", 0, 2),
        ("+ [resolved]\n\n  \nstill TBD", 0, 2),
        ("- [resolved]\n- [resolved] fine", 0, 0),
        ("- [resolved] tbd is not the placeholder", 0, 0),
        ("- [resolved] fine\nTBD on a line of its own", 0, 0),
        ("- [deferred_nonblocking]\n\nREASON: later", 0, 0),
        ("- [deferred_nonblocking] TBD. Reason: later", 0, 2),
        ("- [deferred_nonblocking] reason : later", 1, 2),
        ("1. [Deferred_NonBlocking]", 1, 2),
        ("[blocking] has no marker", 0, 0),
        ("> - [blocking] quoted", 0, 0),
        ("- *[blocking]* one star", 0, 0),
        ("- [ blocking ]", 0, 0),
        ("- [x] [blocking] after a checkbox", 0, 2),
        ("-\n[blocking] on the next line", 0, 0),
        ("<!--\n- [blocking] x\n-->", 0, 2),
        ("text\r- [blocking] after a lone CR", 0, 2),
        ("text\u2028- [blocking] not a new line", 0, 0),
        ("text\x0c- [blocking] nor this", 0, 0),
    ],
)
def test_readiness_item_syntax(
    tmp_path, line, exit_code_before_acceptance, exit_code_after_acceptance
):
    for phase, expected in (
        ("reviewing", exit_code_before_acceptance),
        ("completed", exit_code_after_acceptance),
    ):
        folder = build_folder(tmp_path / phase, phase)
        folder.append_text("readiness.md", f"\n{line}\n")
        assert validate_folder(folder) == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("readiness.md", "- [x] Ready to implement", "  -[X]Ready to implement now", 0),
        ("readiness.md", "- [x] Ready", "* [x] Ready", 2),
        ("readiness.md", "- [x] Ready", "- [x] ready", 2),
        ("readiness.md", "- [x] Ready", "- [x]\nReady", 2),
        ("readiness.md", GATES[0], f"  {GATES[0]}\t", 0),
        ("readiness.md", GATES[0], f"{GATES[0]}.", 2),
        ("conclusion.md", "- [proceed] Agreed by all.", "   -[defer]", 0),
        ("conclusion.md", "[proceed] ", "[proceed]: ", 2),
        ("conclusion.md", "[proceed]", "[Proceed]", 2),
        ("conclusion.md", "- [proceed]", "* [proceed]", 2),
        ("conclusion.md", "by all.", "by all.\n```\n- [proceed] again\n```", 2),
        ("conclusion.md", "by all.", "by all, not [defer] or\n- [deferred]", 0),
        ("conclusion.md", "by all.", "todo_list, TODOs, 仍待定中", 0),
        ("conclusion.md", "by all.", "(待定)", 2),
        ("conclusion.md", "by all.", "a to-do: Todo-list", 2),
        ("conclusion.md", "## Rationale", "## Rationale  ", 0),
        ("conclusion.md", "## Rationale", " ## Rationale", 2),
        ("conclusion.md", "## Rationale", "### Rationale", 2),
        ("conclusion.md", "## Rationale", "##\nRationale", 2),
        ("review.md", "2026-10-03T09:00:00Z", "3 Oct - in the morning", 0),
        ("review.md", "seq 4", "seq 004", 0),
        ("review.md", "seq 4", "seq 4 (late)", 2),
        ("review.md", "- security -", "- Security -", 2),
        ("review.md", "- security -", "- not security -", 2),
        ("review.md", "# Review\n", "### x - security - seq 9\n", 0),
        ("review.md", "# Review\n", "## x - platform - seq 1\n", 2),
        ("decisions.md", "### D1. Login", "### D1.", 2),
        ("decisions.md", "### D1.", "### D01.", 2),
        ("decisions.md", "- Decision:", "#### Detail\n## Other\n- Decision:", 0),
        ("decisions.md", "- Reflected", "### D2. Next\n- Reflected", 2),
        ("events.jsonl", '"seq": 2,', '"seq": 2.0,', 2),
        ("events.jsonl", '"seq": 1,', '"seq": true,', 2),
        ("events.jsonl", '"reply_to": 1,', '"reply_to": true,', 2),
        ("events.jsonl", '"reply_to": 3}', '"reply_to": 1, "doc": 7, "extra": []}', 0),
        ("events.jsonl", ', "reply_to": null', "", 0),
        ("events.jsonl", '"reply_to": null', '"reply_to": 0', 2),
        ("events.jsonl", '"Initialized."', '""', 0),
        ("events.jsonl", "\n", "\r \t\r", 0),
        ("events.jsonl", 'Z"', '.123456789+0000"', 0),
        ("events.jsonl", '"role": "primary"', '"role": "supporting"', 2),
        ("protocol.json", '"schemaVersion": 2', '"schemaVersion": "2"', 2),
        ("protocol.json", '"protocol": "acp"', '"protocol": "acp", "version": 1', 0),
        ("protocol.json", '"protocol": "acp"', '"protocol": "acp", "repoRoot": null', 2),
        ("protocol.json", '"dir": "deliverables"', '"dir": "./deliverables//"', 0),
        ("protocol.json", '"dir": "deliverables"', '"dir": "x/../deliverables"', 2),
        ("protocol.json", '"type": "adr"', '"type": ["adr"]', 2),
        ("protocol.json", '"waitingFor": []', '"waitingFor": null', 2),
        ("protocol.json", '"id": "billing"', '"id": "billing", "role": 1', 0),
    ],
)
def test_exit_code_after_editing_completed_folder(tmp_path, name, old, new, expected):
    folder = build_folder(tmp_path)
    folder.replace_text(name, old, new)
    assert validate_folder(folder) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Status: Frozen", "Status: Accepted\nStatus: Frozen\nStatus: Draft", 0),
        ("Status: Frozen", "Status: In Review\nStatus: Frozen", 2),
        ("Status: Frozen", " Status: Frozen", 2),
        ("Status: Frozen", "Status:\nFrozen", 2),
        ("## Context\n", "## Context\n\n## Aside\n", 2),
        ("## Context\n", "## Context\n### A subheading counts\n## Aside\n", 0),
        ("# Customer", "\ufeff# Customer", 0),
    ],
)
def test_frozen_deliverable_syntax(tmp_path, old, new, expected):
    folder = build_folder(tmp_path, "readiness_check")
    folder.write_file(folder.ref, make_deliverable_text("Frozen").replace(old, new))
    digest = hashlib.sha256(folder.primary.read_bytes()).hexdigest()
    folder.log_event(
        "platform", "deliverable_frozen", role="primary", doc=folder.ref, sha256=digest
    )
    assert validate_folder(folder) == expected


def test_supporting_event_is_valid_after_completed_then_blocked(tmp_path):
    folder = build_folder(tmp_path)
    folder.update_deliverables(supporting=[{"type": "custom", "file": "b.md"}])
    folder.write_file("deliverables/b.md", "Status: Draft")
    folder.log_blocked_event().log_event(
        "billing", "deliverable_revised", role="supporting", doc="deliverables/b.md"
    )
    assert validate_folder(folder) == 0


def test_owner_is_first_sender_and_waiting_for_is_sorted_by_code_point(tmp_path):
    folder = build_folder(tmp_path, "reviewing", participants=("owner", "é", "b", "Z", "😀", "～"))
    participants = json.loads(folder.read_file("protocol.json"))["participants"]
    folder.update_protocol(participants=participants[::-1])
    assert validate_folder(folder) == 0
    assert read_folder(folder).waiting_for == ("Z", "b", "é", "～", "😀")


def test_unchecked_gate_error_reports_unicode_normalization_mismatch(tmp_path):
    folder = build_folder(tmp_path, "completed")
    for name, accented in (("protocol.json", "caf\u00e9"), ("readiness.md", "cafe\u0301")):
        path = folder.path / name
        path.write_text(path.read_text().replace(GATES[0], accented))
    [finding] = read_folder(folder).findings
    assert "Unicode normal form" in finding.message
