import pytest

from missiondeck.acp import create
from missiondeck.acp.files.manifest import build_manifest
from missiondeck.acp.folder import read_folder
from missiondeck.acp.preconditions import AcpOperationError
from missiondeck.acp.steering import find_next_round_path, start_new_round, stop
from missiondeck.acp.templates import render_prompt
from missiondeck.acp.writer import append_event
from tests.support.acp import build_folder, make_deliverable_text, snapshot_files


def test_stop_summary_names_supervisor(tmp_path):
    event = stop(build_folder(tmp_path, "reviewing"), "Wrong scope")
    assert event.summary == "Stopped by the supervisor (not by platform): Wrong scope"
    assert (read_folder(tmp_path).phase, read_folder(tmp_path).findings) == ("blocked", ())
    with pytest.raises(AcpOperationError, match="already blocked"):
        stop(tmp_path, "Again")


@pytest.mark.parametrize("phase", ["completed", "blocked"])
@pytest.mark.parametrize("options", [{"version": 1}, {}, {"repo_root": ".."}, {"repo_root": "."}])
def test_new_round_copies_documents_without_modifying_previous_round(tmp_path, phase, options):
    previous_round = read_folder(build_folder(tmp_path / "a", phase, **options))
    before = snapshot_files(tmp_path)
    new_round = read_folder(start_new_round(previous_round.path, "Keep files for one day"))

    assert before.items() <= snapshot_files(tmp_path).items()
    assert (new_round.path, new_round.previous_round) == (
        str(tmp_path / "a-round-2"),
        previous_round.path,
    )
    assert (new_round.findings, new_round.phase, new_round.is_awaiting_agents) == (
        (),
        "drafting",
        True,
    )
    assert (new_round.objective, new_round.participants) == (
        previous_round.objective,
        previous_round.participants,
    )
    assert new_round.gates == tuple(
        gate._replace(is_checked=False) for gate in previous_round.gates
    )
    assert new_round.get_text("proposal.md") == previous_round.get_text("proposal.md")
    assert "Keep files for one day" in (tmp_path / "a-round-2/feedback.md").read_text()
    assert "feedback.md" in render_prompt(new_round, "billing")
    if previous_round.primary:
        assert new_round.primary.path != previous_round.primary.path
        assert new_round.get_text(new_round.primary.ref) == make_deliverable_text("Draft")


def test_new_round_copies_supporting_deliverables_and_attachments(tmp_path):
    folder = build_folder(tmp_path / "a", "blocked")
    folder.update_deliverables(
        supporting=[{"type": "adr", "file": "b.md"}], attachments=[{"file": "shots"}]
    )
    folder.write_file("deliverables/b.md", make_deliverable_text("In Review"))
    folder.write_file("deliverables/shots/a.png", "pixels")
    new_round = read_folder(start_new_round(folder, "Again"))
    assert new_round.findings == ()
    assert build_manifest(new_round).keys() == build_manifest(read_folder(folder)).keys()


def test_round_numbers_increase_and_second_event_clears_awaiting_agents(tmp_path):
    second = start_new_round(build_folder(tmp_path / "a", repo_root=".."), "Again")
    append_event(second, "billing", "blocked", "Still unclear.", reply_to=1)
    assert not read_folder(second).is_awaiting_agents
    third = read_folder(start_new_round(second, "Once more"))
    assert (third.path, third.primary.ref) == (f"{tmp_path}/a-round-3", "external:adr-round-3.md")


@pytest.mark.parametrize("write_count", range(12))
def test_retry_completes_interrupted_new_round(tmp_path, monkeypatch, write_count):
    folder = build_folder(tmp_path / "a", repo_root="..")
    new_path = find_next_round_path(folder)
    write_atomically = create.write_atomically
    remaining_writes = iter(range(write_count))

    def write_until_interrupted(path, content):
        if next(remaining_writes, None) is None:
            raise KeyboardInterrupt
        write_atomically(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(create, "write_atomically", write_until_interrupted)
        start_new_round(folder, "Again", new_path)
    assert read_folder(start_new_round(folder, "Again", new_path)).findings == ()
    completed_files = snapshot_files(tmp_path)
    assert start_new_round(folder, "Again") == new_path
    assert snapshot_files(tmp_path) == completed_files


@pytest.mark.parametrize("link", ["/etc", "../../b", ".", "../\0", 7])
def test_previous_round_must_be_sibling(tmp_path, link):
    build_folder(tmp_path, "drafting").update_protocol(previousRound=link)
    assert read_folder(tmp_path).previous_round is None


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("running", None, "stop it"),
        ("completed", "running", "in use"),
        ("completed", "completed/inner", "not a sibling"),
        ("completed", None, "already exists"),
    ],
)
def test_rejected_new_round_modifies_no_file(tmp_path, source, target, message):
    build_folder(tmp_path / "running", "reviewing")
    build_folder(tmp_path / "completed", repo_root="..")
    (tmp_path / "docs/adr-round-2.md").write_text("An unrelated file.")
    before = snapshot_files(tmp_path)
    with pytest.raises(AcpOperationError, match=message):
        start_new_round(tmp_path / source, "Again", target and tmp_path / target)
    assert snapshot_files(tmp_path) == before
