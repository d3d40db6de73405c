import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.notices import find_document_notices, find_stall_notices
from missiondeck.acp.history.store import DocumentHistory, DocumentHistoryError
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.acp.preconditions import AcpOperationError
from missiondeck.acp.timeline import MAX_THREAD_LENGTH, Timeline
from tests.support.acp import build_folder, extend_log, snapshot_files
from tests.support.git import run_git

START = datetime(2026, 10, 3, 9, tzinfo=UTC)


@pytest.fixture
def history():
    with DocumentHistory() as document_history:
        yield document_history


def record_history_until(folder, history, phase):
    history.record_versions(read_folder(folder))
    while folder.phase != phase:
        history.record_versions(read_folder(folder.advance_step()))
    return folder


def list_notices(folder, history=None):
    notices = find_document_notices(read_folder(folder), history)
    return [(item.rule.removeprefix("acp."), os.path.basename(item.file)) for item in notices]


def test_step_states_match_folder_state_after_each_event(tmp_path):
    folder = build_folder(tmp_path, "drafting", start=START)
    states = [read_folder(folder).state]
    while folder.phase != "completed":
        states.append(read_folder(folder.advance_step()).state)
    timeline = Timeline(read_folder(folder))
    assert [timeline.step(seq).state for seq in range(1, len(timeline) + 1)] == states


def test_review_step_has_thread_review_and_response_times(tmp_path):
    step = Timeline(read_folder(build_folder(tmp_path, start=START))).step(5)
    assert [event.seq for event in step.thread] == [1, 2, 3]
    assert step.review.sections["Required Changes"] == "- Ask for a login first."
    assert step.response_seconds == 120
    assert step.total_response_seconds == {"platform": 120, "security": 60, "billing": 120}
    assert step.next_action.startswith("revise")


def test_progress_phase_is_last_phase_before_blocked(tmp_path):
    timeline = Timeline(
        read_folder(build_folder(tmp_path, "reviewing").log_blocked_event().log_blocked_event())
    )
    assert [timeline.step(seq).progress_phase for seq in (2, 5)] == ["drafting", "reviewing"]


def test_long_thread_is_truncated_to_nearest_events(tmp_path):
    folder = extend_log(build_folder(tmp_path, "decision_review"), 500)
    step = Timeline(read_folder(folder)).step(400)
    assert [event.seq for event in step.thread] == list(range(400 - MAX_THREAD_LENGTH, 400))


def test_timeline_ends_before_first_invalid_event(tmp_path):
    timeline = Timeline(
        read_folder(build_folder(tmp_path, "reviewing").log_event("billing", "completed"))
    )
    assert len(timeline) == 3
    assert '"completed"' in timeline.invalid_line
    with pytest.raises(AcpOperationError, match="completed needs the phase readiness_check"):
        timeline.step(4)


def test_recorded_history_returns_version_at_each_seq(tmp_path, history):
    folder = record_history_until(
        build_folder(tmp_path, "drafting", start=START), history, "completed"
    )
    before = snapshot_files(tmp_path)
    versions = DocumentVersions(read_folder(folder), history)
    assert "needs a login" not in versions.find_version("proposal.md", 5).text
    assert versions.diff_with_previous("proposal.md", 5) == []
    assert versions.diff_with_previous("proposal.md", 6)[-1] == "+A download needs a login."
    assert [item.status for item in versions.find_readiness(6).items] == ["unresolved"]
    assert versions.find_readiness(7).items[0].status == "resolved"
    assert list_notices(folder, history) == []
    assert snapshot_files(tmp_path) == before


def test_current_content_is_not_returned_for_unobserved_seq(tmp_path, history):
    folder = record_history_until(build_folder(tmp_path, start=START), history, "completed")
    versions = DocumentVersions(read_folder(folder), history)
    assert versions.find_version("proposal.md", 3) is None
    assert versions.diff_with_previous("proposal.md", folder.seq) is None
    assert "Frozen" in versions.find_version(folder.ref, 11).text


def test_edit_between_events_is_attributed_to_next_event(tmp_path, history):
    folder = record_history_until(build_folder(tmp_path, "drafting"), history, "revising")
    folder.write_file("proposal.md", "Second thoughts.\n")
    history.record_versions(read_folder(folder))
    history.record_versions(read_folder(folder.log_event("platform", "proposal_revised")))
    folder.write_file("proposal.md", "Third thoughts.\n")
    versions = DocumentVersions(read_folder(folder), history)
    assert "worker" in versions.find_version("proposal.md", 5).text
    assert versions.find_version("proposal.md", 6) == (b"Second thoughts.\n", "logged", None)


def test_history_is_not_reused_for_different_log_at_same_path(tmp_path, history):
    record_history_until(build_folder(tmp_path / "a", "drafting", start=START), history, "revising")
    shutil.rmtree(tmp_path / "a")
    other = build_folder(tmp_path / "a", start=START + timedelta(days=1))
    assert DocumentVersions(read_folder(other), history).find_version("proposal.md", 3) is None


def test_history_evicts_oldest_versions_above_max_bytes(tmp_path):
    folder = build_folder(tmp_path, "decision_review", start=START)
    with DocumentHistory(max_bytes=500_000) as history:
        for index in range(30):
            folder.write_file("proposal.md", f"{index} " * 40_000)
            history.record_versions(read_folder(folder.log_event("platform", "decision_proposed")))
        folder.write_file("proposal.md", "Unrecorded.")
        versions = DocumentVersions(read_folder(folder), history)
        assert versions.find_version("proposal.md", 7) is None
        assert versions.find_version("proposal.md", folder.seq).text.startswith("29 ")
    assert history.path.stat().st_size < 800_000


@pytest.mark.fault
def test_newer_history_format_is_rejected(tmp_path, history):
    history.path.parent.mkdir()
    with closing(sqlite3.connect(history.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(DocumentHistoryError, match=r"has format 2.*Upgrade missiondeck"):
        history.record_versions(read_folder(build_folder(tmp_path)))


def test_git_provides_versions_without_running_configured_commands(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing", start=START, repo_root="..")
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, "commit", "-m", "Submit")
    (tmp_path / ".gitattributes").write_text("* diff=trap filter=trap\n")
    for key in ("core.fsmonitor", "core.pager", "diff.trap.textconv", "filter.trap.smudge"):
        run_git(tmp_path, "config", key, f"touch {tmp_path}/ran #")
    versions = DocumentVersions(read_folder(folder.advance_to("completed")))
    version = versions.find_version(folder.ref, 3)
    assert (version.source, "Status: Draft" in version.text) == ("git", True)
    assert versions.find_version(folder.ref, 4) is None
    assert not (tmp_path / "ran").exists()


def test_long_wait_produces_stall_notice(tmp_path):
    collaboration = read_folder(build_folder(tmp_path, "reviewing", start=START))
    now = START + timedelta(minutes=43)
    [notice] = find_stall_notices(collaboration, 1800, now)
    assert "billing, security for 41m" in notice.message
    assert find_stall_notices(collaboration, 3600, now) == []


def test_edited_in_review_notice_persists_after_completion(tmp_path, history):
    folder = record_history_until(build_folder(tmp_path, "drafting"), history, "reviewing")
    folder.append_text("proposal.md", "Changed the scope.\n")
    assert list_notices(folder, history) == [("edited-in-review", "proposal.md")]
    record_history_until(folder, history, "completed")
    assert list_notices(folder, history) == [("edited-in-review", "proposal.md")]


def test_mtime_fallback_detects_edit_but_ignores_copied_folder(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing", start=START)
    for file in snapshot_files(folder):
        os.utime(file, (START.timestamp() + 120,) * 2)
    folder.append_text("decisions.md", "A late thought.\n")
    assert list_notices(folder) == [("edited-in-review", "decisions.md")]
    assert list_notices(shutil.copytree(folder, tmp_path / "b", copy_function=shutil.copy)) == []


@pytest.mark.parametrize("has_revision_event", [True, False])
def test_changed_after_acceptance_notice_clears_when_acceptance_is_reset(
    tmp_path, history, has_revision_event
):
    folder = record_history_until(
        build_folder(tmp_path, "decision_review").advance_step().advance_step(),
        history,
        "decision_review",
    )
    if has_revision_event:
        folder.log_event("platform", "deliverable_revised", role="primary", doc=folder.ref)
    else:
        folder.replace_text(folder.ref, "worker", "cron job")
    assert list_notices(folder, history) == [("changed-after-acceptance", "adr.md")]
    assert list_notices(folder.log_event("platform", "question_classified"), history) == []


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("", "has no content"),
        ("Context:\n- Read.\nPosition:\n- ...\nConcerns:\n- ...\n", "has no content"),
        (
            "Context: x\n**Position:** For.\n### Concerns\nQuestions:\n",
            "sections: Required Changes;",
        ),
    ],
)
def test_incomplete_review_produces_notice(tmp_path, body, expected_message):
    folder = build_folder(tmp_path, "reviewing", version=1).advance_step()
    folder.write_file("review.md", f"# Review\n## today - security - seq 3\n{body}")
    [notice] = find_document_notices(read_folder(folder))
    assert (notice.severity, notice.line) == ("notice", 2)
    assert expected_message in notice.message
