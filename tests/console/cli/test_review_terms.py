"""Terms, Evidence levels and removals, through the command line."""

import pytest

from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json

BRIEF_OPTIONS = ("--objective", "Ship", "--done", "Works", "--coordinator", "lead")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (BRIEF_OPTIONS, True),
        ((*BRIEF_OPTIONS, "--write-approval", "not_required"), False),
        (("mission.toml",), False),
    ],
)
def test_write_approval_is_required_unless_disabled(harness, arguments, expected):
    (harness.root / "mission.toml").write_text(
        'objective = "Ship"\ndone = ["Works"]\ncoordinator = "lead"\n'
        'write_approval = "not_required"\n'
    )
    created = run_cli_json(
        "mission", "create", *arguments, "--passphrase-stdin", cwd=harness.root, stdin=PASSPHRASE
    )
    assert harness.get_mission(created["mission"]).writes_need_approval is expected


def test_review_shows_work_terms_levels_and_removals(harness):
    def run_agent(*arguments):
        return run_cli_json("agent", *arguments, "--as", "fixer", cwd=harness.root)

    mission_id = harness.create_mission(permissions={"db:orders": ["read", "write"]})
    first_id = harness.create_verified_work(mission_id, files={"a.py": b"a", "b.py": b"b"})
    run_cli_json("agent", "register", "fixer", cwd=harness.root)
    work_id = harness.coordinator.plan_work(
        mission_id,
        "fix",
        supersedes=first_id,
        covers=["done-1"],
        checks=["Nothing imports b"],
        risk="reversible",
    )
    harness.coordinator.send_work_command(
        CommandKind.OFFER_WORK, work_id, candidateAgentIds=[ids.build_agent_id("fixer")]
    )
    work_ref = f"{ids.get_tag(mission_id)}/fix"
    run_agent("accept", work_ref)
    run_agent(
        "submit", run_agent("start", work_ref)["run"], "--remove", "./b.py", "--evidence", "Ok"
    )
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)

    document = run_cli_json("review", mission_id, cwd=harness.root)
    assert [entry["name"] for entry in document["artifacts"]] == ["a.py", "review-record.json"]
    assert [entry["name"] for entry in document["removed"]] == ["b.py"]
    assert document["workItems"][1]["risk"] == "reversible"
    levels = [entry["level"] for entry in document["workItems"][1]["criteria"][1]["evidence"]]
    assert levels == ["self_reported", "reviewed"]
    text = run_cli("review", mission_id, cwd=harness.root).stdout
    for expected_text in (
        "risk reversible",
        "accepted if Nothing imports b",
        "D b.py",
        "db:orders",
    ):
        assert expected_text in text
