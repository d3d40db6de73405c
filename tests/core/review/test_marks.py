"""Viewed marks and comments: who can confirm them, and how they follow a file through rework."""

import json
from copy import replace

import pytest

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.protocol import ids
from missiondeck.review.changes.file_diff import diff_versions
from missiondeck.review.comments import (
    InvalidCommentError,
    create_comment,
    locate_comment,
    parse_comment_argument,
)
from missiondeck.review.marks import ReviewMarks
from missiondeck.review.session import ReviewSession

FILES = {"a.txt": b"one\ntwo\nthree\nfour\n", "b.txt": b"same\n"}


@pytest.fixture
def session(harness):
    return ReviewSession.open(harness.workspace, harness.create_submitted_mission(FILES))


def open_in_new_process(session):
    return ReviewSession.open(session.source, session.mission.id)


def resubmit_files(harness, session, files, **options):
    mission_id = session.mission.id
    superseded_id = ids.build_work_item_id(mission_id, "build")
    harness.create_verified_work(
        mission_id, "again", files=files, supersedes=superseded_id, **options
    )
    harness.coordinator.submit_mission(mission_id)
    return ReviewSession.open(session.source, mission_id, previous=session)


def get_marks_path(session):
    return get_data_directory() / "reviews" / f"{session.mission.goal_hash[7:]}.json"


def get_states(session):
    return [session.get_viewed_state(file) for file in session.files if file.role != "record"]


def test_session_mark_counts_in_other_processes_only_after_signing(harness, session):
    session.marks.set_viewed(session.files[0].change, True)
    assert get_states(session) == ["viewed", "unviewed"]
    assert get_states(open_in_new_process(session)) == ["unconfirmed", "unviewed"]
    session.session_marks.sign_entries(harness.owner.signer.key)
    assert get_states(open_in_new_process(session)) == ["viewed", "unviewed"]


def test_unlock_does_not_sign_entries_of_other_processes(harness, session):
    other_marks = ReviewMarks(session.source, session.mission)
    other_marks.set_viewed(session.files[1].change, True)
    other_marks.replace_comments([], comment := create_comment(session.files[1], "Looks fine"))
    session.marks.set_viewed(session.files[0].change, True)
    session.session_marks.sign_entries(harness.owner.signer.key)
    reopened = open_in_new_process(session)
    assert (get_states(reopened), reopened.count_viewed_files()) == (
        ["viewed", "unconfirmed"],
        (1, 3),
    )
    assert not reopened.marks.is_comment_confirmed(comment)


def test_signature_of_another_key_or_file_does_not_confirm(harness, session):
    marks = ReviewMarks(session.source, session.mission)
    first, second = (marks.set_viewed(file.change, True) for file in session.files[:2])
    marks.sign_entries(PrivateKey(bytes(32)), [first, second])
    assert get_states(open_in_new_process(session)) == ["unconfirmed", "unconfirmed"]
    marks.sign_entries(harness.owner.signer.key, [first])
    document = json.loads(get_marks_path(session).read_text())
    document["viewed"][1]["signature"] = document["viewed"][0]["signature"]
    get_marks_path(session).write_text(json.dumps(document))
    assert get_states(open_in_new_process(session)) == ["viewed", "unconfirmed"]


def test_format_1_marks_and_notes_are_migrated_as_unconfirmed(session):
    path = get_marks_path(session)
    path.parent.mkdir(parents=True)
    viewed = [["a.txt", compute_digest(FILES["a.txt"])]]
    path.write_text(json.dumps({"format": 1, "viewed": viewed, "notes": {"b.txt": "Tidy"}}))
    reopened = open_in_new_process(session)
    reopened.marks.set_viewed(reopened.files[1].change, True)
    assert get_states(reopened) == ["unconfirmed", "viewed"]
    assert [item.text for item in reopened.get_unsent_comments(reopened.files[1])] == ["Tidy"]


@pytest.mark.parametrize("is_confirmed", [True, False])
def test_only_a_confirmed_mark_is_the_earlier_version(harness, session, is_confirmed):
    marks = session.marks if is_confirmed else ReviewMarks(session.source, session.mission)
    marks.set_viewed(session.files[0].change, True)
    file = resubmit_files(harness, session, {"a.txt": FILES["a.txt"] + b"five\n"}).files[0]
    assert bool(file.earlier) == is_confirmed
    if is_confirmed:
        assert diff_versions(file.earlier.version, file.change.new).added_count == 1


def test_new_mode_or_base_clears_the_mark(session):
    change = session.files[0].change
    session.marks.set_viewed(change, True)
    for other in (
        replace(change, new=replace(change.new, mode="100755")),
        replace(change, old=session.files[1].change.new),
        replace(change, old=change.new, new=None),
    ):
        assert session.marks.get_viewed_state(other) == "unviewed"


@pytest.mark.parametrize("has_request", [True, False])
def test_dropped_file_is_listed_and_never_viewed(harness, session, has_request):
    for file in session.files:
        session.marks.set_viewed(file.change, True)
    if has_request:
        session.request_changes(harness.owner, "Again")
    session = resubmit_files(harness, session, {"b.txt": FILES["b.txt"]}, remove=["a.txt"])
    assert [file.role for file in session.files] == ["dropped", "change", "record"]
    assert get_states(session) == ["unviewed", "viewed"]


def test_files_of_one_name_have_their_own_notes(harness):
    mission_id = harness.create_mission()
    for name in ("api", "web"):
        harness.create_verified_work(mission_id, name, files={"notes.md": name.encode()})
    harness.coordinator.submit_mission(mission_id)
    session = ReviewSession.open(harness.workspace, mission_id)
    for file in session.files[:2]:
        session.marks.replace_comments([], create_comment(file, f"For {file.change.origin}"))
    assert [len(session.get_unsent_comments(file)) for file in session.files] == [1, 1, 0]
    with pytest.raises(InvalidCommentError, match="several files"):
        parse_comment_argument("notes.md:1=Which?", session.files)
    session.request_changes(harness.owner, "", session.marks.comments)
    feedback = harness.get_mission(mission_id).change_request.feedback
    assert feedback == "notes.md [api]: For api\n\nnotes.md [web]: For web"


def test_sent_comments_show_whether_their_lines_changed(harness, session):
    arguments = ["a.txt:1=Keep\n\n> this", "a.txt:3-4=Merge", "b.txt=Why: this?"]
    comments = [parse_comment_argument(argument, session.files) for argument in arguments]
    session.request_changes(harness.owner, "See the comments.", comments)
    assert (
        "a.txt:3-4: Merge\n> three\n> four"
        in harness.get_mission(session.mission.id).change_request.feedback
    )
    session = resubmit_files(harness, session, {"a.txt": b"zero\none\ntwo\nthree, four\n"})
    sent = [
        (file, item) for file in session.files for item in session.sent_comments.get(file.key, ())
    ]
    assert [item for _, item in sent] == comments
    assert [locate_comment(session.review, *pair, is_sent=True) for pair in sent] == [
        (range(1, 2), False),
        (range(3, 4), True),
        (None, False),
    ]


def test_unsent_comment_is_sent_with_its_current_line(harness, session):
    session.marks.replace_comments([], parse_comment_argument("a.txt:2=Why?", session.files))
    session = resubmit_files(harness, session, {"a.txt": b"zero\n" + FILES["a.txt"]})
    session.request_changes(harness.owner, "", session.marks.comments)
    assert harness.get_mission(session.mission.id).change_request.feedback == "a.txt:3: Why?\n> two"
    assert session.marks.comments == []


@pytest.mark.parametrize(
    ("argument", "expected_cause"),
    [
        ("a.txt:5=x", "has 4 lines"),
        ("a.txt:0=x", "has 4 lines"),
        ("a.txt:3-2=x", "has 4 lines"),
        ("a.txt:1= ", "PATH:LINE=TEXT"),
        ("c.txt:1=x", "c.txt"),
    ],
)
def test_invalid_comment_argument_is_rejected(session, argument, expected_cause):
    with pytest.raises(InvalidCommentError, match=expected_cause):
        parse_comment_argument(argument, session.files)
