import hashlib
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiondeck.acp.create import FolderExistsError, Plan, create_folder
from missiondeck.acp.files import writing
from missiondeck.acp.folder import read_folder
from missiondeck.acp.repair import repair
from missiondeck.acp.turns import follow_turns, read_turn
from missiondeck.acp.validation.state_machine import TRANSITIONS
from missiondeck.acp.writer import append_event
from missiondeck.errors import MissiondeckError
from tests.support.acp import PARTICIPANTS, build_folder, make_deliverable_text, snapshot_files

KILL_COUNT = int(os.environ.get("MISSIONDECK_KILLS", "15"))
PLAN = Plan("Ship exports", ["a", "b"], ["Agreed"], "adr")
TORN_LINE = b'{"seq":9,"from":"caf\xc3'
FORK_CONTEXT = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def append_reply(folder, sender, name, summary="Done.", **fields):
    return append_event(folder, sender, name, summary, reply_to="last", **fields)


def freeze_deliverable(folder, name, role="primary"):
    digest = hashlib.sha256((folder.path / name).read_bytes()).hexdigest()
    return append_reply(
        folder, "platform", "deliverable_frozen", role=role, doc=name, sha256=digest
    )


@pytest.mark.parametrize(
    "plan",
    [
        Plan(" Ship ", ["a", " a", ""], ["Agreed"]),
        PLAN,
        PLAN._replace(mode="external", repo_root="..", directory="docs/adr"),
        PLAN._replace(primary_type="custom", primary_file="x/brief.md", checklist=["Why"]),
    ],
)
def test_new_folder_is_valid_and_cannot_be_created_twice(tmp_path, plan):
    collaboration = read_folder(create_folder(tmp_path / "a", plan))
    assert (collaboration.findings, collaboration.waiting_for) == ((), ("a",))
    assert [item.status for item in collaboration.readiness.items] == ["unresolved"]
    assert not any(gate.is_checked for gate in collaboration.gates)
    with pytest.raises(FolderExistsError):
        create_folder(tmp_path / "a", plan)


@pytest.mark.parametrize(
    "change",
    [
        {"objective": " "},
        {"participants": ["a", "a"]},
        {"gates": ["See state.log"]},
        {"gates": ["two\nlines"]},
        {"primary_type": "custom"},
        {"primary_file": "../adr.md"},
        {"mode": "external"},
        {"mode": "external", "repo_root": "../other"},
        {"repo_root": ".."},
        {"primary_type": None, "directory": "docs"},
    ],
)
def test_invalid_plan_writes_nothing(tmp_path, change):
    with pytest.raises(MissiondeckError):
        create_folder(tmp_path / "a", PLAN._replace(**change))
    assert not list(tmp_path.iterdir())


def test_init_rejects_existing_event_log(tmp_path):
    build_folder(tmp_path, "drafting").advance_step()
    (tmp_path / "protocol.json").unlink()
    with pytest.raises(MissiondeckError, match="already holds events"):
        create_folder(tmp_path, PLAN)


def test_init_overwrites_no_document(tmp_path):
    folder = build_folder(tmp_path, "drafting")
    (tmp_path / "protocol.json").unlink()
    (tmp_path / "events.jsonl").unlink()
    before = snapshot_files(tmp_path)
    folder.write_file(folder.primary, "My notes")
    with pytest.raises(MissiondeckError, match="never overwritten"):
        create_folder(tmp_path, PLAN)
    folder.write_file(folder.primary, make_deliverable_text("Draft"))
    create_folder(tmp_path, PLAN)
    assert before.items() <= snapshot_files(tmp_path).items()


EVENT_ATTEMPTS = st.tuples(
    st.sampled_from(PARTICIPANTS), st.sampled_from(sorted(set(TRANSITIONS) - {"blocked"}))
)


@given(steps=st.integers(0, 10), moves=st.lists(EVENT_ATTEMPTS, max_size=12))
def test_append_keeps_log_valid_or_changes_nothing(tmp_path_factory, steps, moves):
    folder = build_folder(tmp_path_factory.mktemp("moves"), "drafting", version=1)
    for _ in range(steps):
        folder.advance_step()
    for sender, name in moves:
        before = snapshot_files(folder)
        try:
            event = append_reply(folder, sender, name)
        except MissiondeckError:
            assert snapshot_files(folder) == before
        else:
            after = read_folder(folder)
            assert after.events[-1] == event
            assert {finding.rule for finding in after.findings} <= {"acp.review-missing"}


def test_appended_line_is_compatible_with_reference_scripts(tmp_path):
    folder = build_folder(tmp_path, "drafting", start=datetime(2999, 1, 1, tzinfo=UTC))
    folder.replace_text("events.jsonl", ":00Z", ":00.5Z")
    folder.write_file("events.jsonl", folder.read_file("events.jsonl").rstrip())
    (tmp_path / "protocol.json").chmod(0o664)
    append_reply(folder, "billing", "blocked", "é\u2028")
    assert folder.read_file("events.jsonl").splitlines()[1] == (
        '{"seq":2,"from":"billing","event":"blocked","at":"2999-01-01T00:00:01Z",'
        '"summary":"é\\u2028","reply_to":1}'
    )
    assert (tmp_path / "protocol.json").stat().st_mode & 0o777 == 0o664


def test_only_blocked_is_accepted_with_blocking_item_after_acceptance(tmp_path):
    folder = build_folder(tmp_path, "readiness_check", version=1)
    folder.append_text("readiness.md", "- [blocking] Legal objects.\n")
    with pytest.raises(MissiondeckError, match=r"readiness\.md:9"):
        append_reply(folder, "platform", "readiness_passed")
    assert append_reply(folder, "billing", "blocked").seq == folder.seq + 1


def test_freeze_of_invalid_deliverable_is_rejected(tmp_path):
    folder = build_folder(tmp_path, "readiness_check")
    with pytest.raises(MissiondeckError, match="Status: Frozen"):
        freeze_deliverable(folder, folder.ref)
    folder.write_file(folder.ref, make_deliverable_text("Frozen", body=""))
    with pytest.raises(MissiondeckError, match="blank section"):
        freeze_deliverable(folder, folder.ref)


def test_freezing_supporting_deliverable_sets_frozen_flag(tmp_path):
    folder = build_folder(tmp_path, "drafting")
    folder.update_deliverables(supporting=[{"type": "adr", "file": "b.md"}])
    folder.write_file("deliverables/b.md", make_deliverable_text("Frozen"))
    freeze_deliverable(folder, "deliverables/b.md", "supporting")
    assert read_folder(folder).findings == ()


def reset_mtimes(folder):
    """Set every mtime to the epoch, so that readers do not retry for a write in progress."""
    for file in snapshot_files(folder):
        os.utime(file, (0, 0))


@pytest.mark.parametrize(
    "recover_folder", [repair, lambda folder: append_reply(folder, "billing", "blocked")]
)
@pytest.mark.fault
def test_recovery_moves_torn_line_and_updates_state(tmp_path, recover_folder):
    folder = build_folder(tmp_path, "drafting", version=1).log_event(
        "platform", "proposal_submitted"
    )
    acknowledged_log = (tmp_path / "events.jsonl").read_bytes()
    (tmp_path / "events.jsonl").write_bytes(acknowledged_log + TORN_LINE)
    reset_mtimes(folder)
    recover_folder(folder)
    assert read_folder(folder).findings == ()
    assert (tmp_path / "events.jsonl").read_bytes().startswith(acknowledged_log)
    assert [file.read_bytes() for file in tmp_path.glob("*.set-aside")] == [TORN_LINE]


@pytest.mark.fault
def test_unparsable_protocol_file_is_not_rewritten(tmp_path):
    folder = build_folder(tmp_path, "drafting")
    folder.write_file("protocol.json", folder.read_file("protocol.json")[:-9])
    reset_mtimes(folder)
    before = snapshot_files(folder)
    with pytest.raises(MissiondeckError, match="one JSON object"):
        append_reply(folder, "billing", "blocked")
    assert snapshot_files(folder) == before


def test_terminated_invalid_last_line_requires_explicit_repair(tmp_path):
    build_folder(tmp_path, "drafting").append_text("events.jsonl", '{"seq":2,\n\n')
    reset_mtimes(tmp_path)
    with pytest.raises(MissiondeckError, match=r"events\.jsonl:2"):
        append_reply(tmp_path, "billing", "blocked")
    assert repair(tmp_path).collaboration.valid


def test_repair_does_not_modify_invalid_line_before_end(tmp_path):
    build_folder(tmp_path).replace_text("events.jsonl", '{"seq": 3', "{{")
    reset_mtimes(tmp_path)
    before = snapshot_files(tmp_path)
    actions, collaboration = repair(tmp_path)
    assert (actions, collaboration.log_error.line, snapshot_files(tmp_path)) == ([], 3, before)


def test_duplicates_are_set_aside_only_on_request(tmp_path):
    folder = build_folder(tmp_path, "decision_review").advance_step().advance_step()
    folder.log_event("billing", "decision_accepted", seq=folder.seq, reply_to=1)
    assert not repair(folder).collaboration.valid
    collaboration = repair(folder, duplicates=True).collaboration
    assert (collaboration.valid, collaboration.waiting_for) == (True, ("billing", "security"))
    assert "billing" in next(tmp_path.glob("*.set-aside")).read_text()


@pytest.mark.parametrize("is_other_writer_first", [True, False])
@pytest.mark.fault
def test_append_retries_when_unlocked_writer_uses_same_seq(
    tmp_path, monkeypatch, is_other_writer_first
):
    folder = build_folder(tmp_path, "decision_review").advance_step()
    append_durably = writing.append_durably

    def write_concurrently(path, content, size):
        monkeypatch.undo()
        offset = None if is_other_writer_first else append_durably(path, content, size)
        folder.advance_step()
        return offset or append_durably(path, content, os.path.getsize(path))

    monkeypatch.setattr(writing, "append_durably", write_concurrently)
    append_reply(folder, "billing", "decision_accepted")
    collaboration = read_folder(folder)
    assert collaboration.findings == ()
    assert [event.sender for event in collaboration.events[-2:]] == ["platform", "billing"]


@pytest.mark.fault
def test_append_retries_after_conflict_following_state_update(tmp_path, monkeypatch):
    folder = build_folder(tmp_path, "decision_review").advance_step()
    replace_file = writing.replace_file

    def write_concurrently(path, content):
        monkeypatch.undo()
        replace_file(path, content)
        folder.advance_step()

    monkeypatch.setattr(writing, "replace_file", write_concurrently)
    assert append_reply(folder, "billing", "decision_accepted").seq == folder.seq + 1
    assert read_folder(folder).findings == ()


def accept_decisions(folders, name, barrier):
    for folder in folders:
        barrier.wait(60)
        append_reply(folder, name, "decision_accepted")


@pytest.mark.fault
def test_concurrent_writers_produce_valid_logs(tmp_path):
    names = [f"agent-{index}" for index in range(8)]
    folders = [
        build_folder(tmp_path / str(index), "decision_review", participants=names).advance_step()
        for index in range(100)
    ]
    barrier = FORK_CONTEXT.Barrier(len(names))
    writers = [
        FORK_CONTEXT.Process(target=accept_decisions, args=(folders, name, barrier))
        for name in names
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    results = {
        (collaboration.phase, collaboration.findings) for collaboration in map(read_folder, folders)
    }
    assert results == {("readiness_check", ())}


def append_until_killed(folder, acknowledgements):
    for index in count():
        name = ("question_classified", "decision_proposed")[index % 2]
        event = append_reply(folder, "platform", name, f"{index} " + "x" * 20_000)
        acknowledgements.send((event.seq, index))


@pytest.mark.parametrize("seed", range(KILL_COUNT))
@pytest.mark.fault
def test_killed_writer_loses_no_acknowledged_event(tmp_path, seed):
    folder = build_folder(tmp_path, "decision_review")
    receiver, sender = FORK_CONTEXT.Pipe(duplex=False)
    writer = FORK_CONTEXT.Process(target=append_until_killed, args=(folder, sender))
    writer.start()
    assert receiver.poll(60)
    time.sleep(random.Random(seed).uniform(0, 0.02))  # Randomizes the time of the kill.
    writer.kill()
    writer.join()
    reset_mtimes(folder)
    if seed % 2:
        append_reply(folder, "billing", "blocked")
    else:
        repair(folder)
    collaboration = read_folder(folder)
    assert collaboration.findings == ()
    assert not list(tmp_path.glob(".*.tmp"))
    while receiver.poll():
        seq, index = receiver.recv()
        assert collaboration.events[seq - 1].summary.startswith(f"{index} ")


def test_read_turn_returns_expected_step_sequence(tmp_path):
    folder, steps = build_folder(tmp_path, "drafting"), []
    while folder.phase != "completed":
        awaited = json.loads(folder.read_file("protocol.json"))["waitingFor"]
        steps.append(read_turn(folder, awaited[0]).step)
        folder.advance_step()
    assert " ".join(steps) == (
        "draft submit review review revise classify accept accept accept tick tick conclude"
    )
    assert read_turn(folder, "billing").step == "completed"


def test_follow_turns_yields_each_change_until_ready(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    turns = follow_turns(folder, "platform", timeout=60, interval=600)
    assert next(turns).waiting_for == ("billing", "security")
    with ThreadPoolExecutor() as pool:
        for reviewer, awaited in (("billing", "security"), ("security", "platform")):
            pool.submit(append_reply, folder, reviewer, "review_submitted")
            assert next(turns).waiting_for == (awaited,)
    assert list(turns) == []
