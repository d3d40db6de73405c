"""ReviewSession, without a user interface."""

import pytest

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.versioned_file import DamagedFileError, MigrationError, NewerFormatError
from missiondeck.review.session import ReviewSession, StaleReviewError
from tests.support import receipts
from tests.support.missions import expect_rejection


@pytest.fixture
def session(harness):
    return ReviewSession.open(harness.workspace, harness.create_submitted_mission())


def reopen_session(session):
    return ReviewSession.open(session.source, session.mission.id, previous=session)


def write_orphan_receipt(harness, session, name):
    orphan = receipts.build_receipt(name, "lost", goal=session.mission.goal_hash)
    receipts.write_receipts(harness.root / f"{name}.json", orphan)


def test_approval_includes_comment(harness, session):
    session.comment = "Reviewed"
    assert not session.record_differences(session.poll_mission())
    assert session.approve_mission(harness.owner)["comments"] == "Reviewed"


def test_stale_session_signs_nothing_and_keeps_feedback(harness, session):
    harness.create_verified_work(session.mission.id, "extra")
    harness.coordinator.submit_mission(session.mission.id)
    assert session.record_differences(session.poll_mission())
    with pytest.raises(StaleReviewError):
        session.approve_mission(harness.owner)
    with pytest.raises(StaleReviewError):
        session.request_changes(harness.owner, "Add tests")
    assert reopen_session(session).get_initial_feedback() == "Add tests"


def test_waiver_survives_reopening_until_its_causes_change(harness, session):
    write_orphan_receipt(harness, session, "first")
    session = reopen_session(session)
    [no_go] = session.unwaived_no_gos
    session.add_waiver(no_go, "Known")
    assert reopen_session(session).waivers == {no_go.id: "Known"}
    write_orphan_receipt(harness, session, "second")
    assert reopen_session(session).waivers == {}


def test_passing_check_cannot_be_waived(session):
    with expect_rejection("INVALID_STATE_TRANSITION", "not a waivable no-go"):
        session.add_waiver(session.checks[0], "Any reason")


@pytest.mark.parametrize(
    ("content", "error_type"),
    [
        ('{"format": 3}', NewerFormatError),
        ('{"format": 1, "notes": []}', MigrationError),
        ('{"format": 2, "comments": {}}', DamagedFileError),
    ],
)
def test_unusable_marks_file_is_reported(session, content, error_type):
    session.marks.set_viewed(session.files[0].change, True)
    [path] = (get_data_directory() / "reviews").iterdir()
    path.write_text(content)
    with pytest.raises(error_type, match=path.name):
        reopen_session(session)
