import hashlib
import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.acp.files.manifest import build_manifest
from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.notices import find_notices
from missiondeck.acp.timeline import Timeline
from missiondeck.acp.validation.state_machine import PHASES
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES
from missiondeck.common.findings import get_exit_code
from tests.support.acp import build_folder, snapshot_files
from tests.support.programs import require_shared_path

START = datetime(2026, 10, 3, 9, tzinfo=UTC)


def list_violated_rules(folder):
    return [finding.rule.removeprefix("acp.") for finding in read_folder(folder).findings]


@pytest.mark.parametrize("phase", [*PHASES, "blocked"])
@pytest.mark.parametrize("options", [{"version": 1}, {}, {"repo_root": ".."}])
def test_valid_folder_has_no_findings(tmp_path, phase, options):
    collaboration = read_folder(build_folder(tmp_path / "a", phase, **options))
    assert (collaboration.findings, collaboration.phase) == ((), phase)


def test_corpus_cases_match_expected_results(tmp_path):
    for line in require_shared_path("corpus/acp.jsonl").read_bytes().splitlines():
        case = json.loads(line)
        for name, text in case["files"].items():
            file = tmp_path / case["name"] / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        collaboration = read_folder(tmp_path / case["name"] / case["folder"])
        exit_code = get_exit_code(collaboration.findings)
        waiting_for = list(collaboration.waiting_for)
        result = {"exit": exit_code, "phase": collaboration.phase, "waitingFor": waiting_for}
        assert result | case["expect"] == result, case["name"]


def test_completed_folder_exposes_outcome_gates_and_paths(tmp_path):
    collaboration = read_folder(build_folder(tmp_path, outcome="defer"))
    assert collaboration.outcome == "defer"
    assert [gate.is_checked for gate in collaboration.gates] == [True, True]
    assert [
        item.line for item in collaboration.readiness.group_by_status()["deferred_nonblocking"]
    ] == [4]
    assert collaboration.paths["deliverables/adr.md"] == str(tmp_path / "deliverables/adr.md")


def test_waiting_since_is_not_reset_by_another_review(tmp_path):
    collaboration = read_folder(build_folder(tmp_path, "reviewing", start=START).advance_step())
    assert collaboration.waiting_for == ("billing",)
    assert collaboration.waiting_since == START + timedelta(minutes=2)


@pytest.mark.parametrize(
    ("name", "old", "new", "rule", "line"),
    [
        ("events.jsonl", '"seq": 3', '"seq": 3.0', "event-seq", 3),
        ("events.jsonl", '"reply_to": 1,', '"reply_to": 2,', "event-reply", 2),
        ("events.jsonl", "09:02:00Z", "09:02:00", "event-time", 3),
        ("events.jsonl", "09:02:00Z", "09:02:00+01:00", "event-time", 3),
        ("events.jsonl", '"from": "security"', '"from": "stranger"', "event-sender", 4),
        ("events.jsonl", "proposal_revised", "question_classified", "event-phase", 6),
        ("events.jsonl", "question_classified", "decision_proposed", "event-order", 8),
        ("events.jsonl", '"role": "primary"', '"role": []', "event-role", 2),
        ("events.jsonl", "deliverables/adr.md", "adr.md", "deliverable-event", 2),
        ("protocol.json", '"completed"', '"revising"', "stale-state", 12),
        ("protocol.json", '"dir": "deliverables"', '"dir": "../x"', "declaration", 14),
        ("protocol.json", '"schemaVersion": 2', '"schemaVersion": 3', "version", 35),
        ("readiness.md", "- [resolved]", "2) **[Blocking]**", "open-item", 3),
        ("readiness.md", "Reason:", "\nReason:", "open-item", 4),
        ("readiness.md", "[x] Retention", "[ ] Retention", "gate-unticked", None),
        ("readiness.md", "[x] Ready", "[ ] Ready", "not-ready", None),
        ("review.md", "- security -", "- insecurity -", "review-author", 3),
        ("review.md", "Review Scope:", "Scope:", "review-scope", None),
        ("decisions.md", "D1.", "D2.", "decision", 3),
        ("conclusion.md", "Agreed", "Todo", "conclusion-placeholder", 5),
        ("conclusion.md", "[proceed]", "[blocked]", "conclusion-outcome", 5),
        ("conclusion.md", "## Rationale", " ## Rationale", "conclusion-section", None),
        ("deliverables/adr.md", "worker", "cron job", "deliverable-hash", None),
    ],
)
def test_rule_violation_produces_one_finding_with_line_number(tmp_path, name, old, new, rule, line):
    build_folder(tmp_path, start=START).replace_text(name, old, new)
    [finding] = read_folder(tmp_path).findings
    assert finding[:4] == (f"acp.{rule}", "error", str(tmp_path / name), line)


def test_deferral_without_reason_is_warning_before_acceptance(tmp_path):
    build_folder(tmp_path, "reviewing").append_text(
        "readiness.md", "+ [deferred_nonblocking] Later.\n"
    )
    collaboration = read_folder(tmp_path)
    assert collaboration.valid
    assert get_exit_code(collaboration.findings) == 1


def test_bom_and_crlf_do_not_change_result(tmp_path):
    expected = read_folder(build_folder(tmp_path, version=1))
    for file, content in snapshot_files(tmp_path).items():
        file.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert read_folder(tmp_path)._replace(documents=expected.documents) == expected


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_encoding_error_reports_line_of_invalid_byte(tmp_path, bom):
    build_folder(tmp_path, "drafting")
    (tmp_path / "proposal.md").write_bytes(bom + b"a\nb\n\xe9")
    [finding] = read_folder(tmp_path).findings
    assert (finding.rule, finding.line) == ("acp.encoding", 3)


def create_oversized_file(path):
    with open(path, "wb") as file:
        file.truncate(MAX_DOCUMENT_BYTES + 1)


@pytest.mark.parametrize("name", ["protocol.json", "proposal.md", "deliverables/adr.md"])
@pytest.mark.parametrize(
    ("create_file", "rule"),
    [
        (lambda path: None, "file-missing"),
        (os.mkfifo, "file-unreadable"),
        (os.mkdir, "file-unreadable"),
        (create_oversized_file, "file-unreadable"),
        (lambda path: path.symlink_to(path), "file-unreadable"),
        (lambda path: path.write_bytes(b"caf\xe9"), "encoding"),
    ],
)
@pytest.mark.fault
def test_unreadable_file_produces_finding(tmp_path, name, create_file, rule):
    build_folder(tmp_path, "drafting")
    (tmp_path / name).unlink()
    create_file(tmp_path / name)
    assert list_violated_rules(tmp_path)[0] == rule


@pytest.mark.parametrize(
    ("depth", "expected"), [(199, []), (200, ["protocol-json"]), (10**5, ["protocol-json"])]
)
@pytest.mark.fault
def test_json_depth_is_limited(tmp_path, depth, expected):
    nested = "[" * depth + "]" * depth
    build_folder(tmp_path).replace_text(
        "protocol.json", '"objective":', f'"extra": {nested}, "objective":'
    )
    assert list_violated_rules(tmp_path) == expected


@pytest.mark.parametrize("name", ["proposal.md", "deliverables", "deliverables/adr.md"])
@pytest.mark.parametrize("is_inside_root", [True, False])
@pytest.mark.fault
def test_symlinks_are_followed_only_within_root(tmp_path, name, is_inside_root):
    folder = build_folder(tmp_path / "a").path
    target = (folder if is_inside_root else tmp_path) / "moved"
    (folder / name).rename(target)
    (folder / name).symlink_to(target)
    collaboration = read_folder(folder)
    assert collaboration.valid == is_inside_root
    assert len(collaboration.documents) == (8 if is_inside_root else 7)
    assert (
        any(path.startswith(str(target)) for path in collaboration.paths.values()) == is_inside_root
    )


def test_missing_external_deliverable_is_in_watched_paths(tmp_path):
    build_folder(tmp_path / "a", "drafting", repo_root="..").primary.unlink()
    assert str(tmp_path / "docs/adr.md") in read_folder(tmp_path / "a").watched_paths


def test_manifest_hashes_declared_files_as_validated(tmp_path):
    folder = build_folder(tmp_path)
    folder.update_deliverables(attachments=[{"file": "load.csv"}, {"file": "shots"}])
    for name in ("deliverables/load.csv", "deliverables/shots/a.png", "notes.md"):
        folder.write_file(name, name)
    expected = {
        str(file.relative_to(tmp_path)): hashlib.sha256(content).hexdigest()
        for file, content in snapshot_files(tmp_path).items()
        if file.name != "notes.md"
    }
    collaboration = read_folder(folder)
    folder.write_file("proposal.md", "Swapped after the check.")
    assert build_manifest(collaboration) == expected


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 15)
    | st.text(st.characters(), max_size=4)
    | st.sampled_from(["supporting", "custom", "external", "..", "\0.md", "\ud800.md", "blocked"]),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "file", "type", "text"]), children, max_size=2)
    ),
    max_leaves=3,
)


def iter_json_positions(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_json_positions(value[key])


@pytest.fixture(scope="module")
def fuzz_folder(tmp_path_factory):
    folder = build_folder(tmp_path_factory.mktemp("fuzz") / "a", repo_root="..")
    folder.update_deliverables(supporting=[], attachments=[{"file": "adr.md"}])
    return folder.path, snapshot_files(folder.path.parent)


@settings(max_examples=300)
@given(data=st.data())
@pytest.mark.fault
def test_corrupted_folder_never_raises(fuzz_folder, data):
    folder, files = fuzz_folder
    file = data.draw(st.sampled_from([*sorted(files), *[folder / "protocol.json"] * 4]))
    content = files[file]
    if file.suffix != ".md" and data.draw(st.booleans()):
        lines = content.splitlines() if file.suffix == ".jsonl" else [content]
        records = [json.loads(line) for line in lines]
        parent, key = data.draw(st.sampled_from(list(iter_json_positions(records))))
        parent[key] = data.draw(JSON_VALUES)
        corrupted_content = "\n".join(map(json.dumps, records)).encode()
    else:
        offset = data.draw(st.integers(0, len(content)))
        corrupted_content = (
            content[:offset] + data.draw(st.binary(max_size=4)) + content[offset + 1 :]
        )
    file.write_bytes(corrupted_content)
    try:
        collaboration = read_folder(folder)
        timeline = Timeline(collaboration)
        steps = [timeline.step(event.seq) for event in collaboration.events]
        findings = [*collaboration.findings, *find_notices(collaboration, stall_seconds=0)]
    finally:
        file.write_bytes(content)
    assert all(os.path.isabs(finding.file) for finding in findings)
    assert steps[-1].state == collaboration.state if steps else not collaboration.valid
