"""A solo run, from the objective to a verified merge."""

import time
from pathlib import Path

from missiondeck.runs.control import stop_all_runs
from missiondeck.supervisor.run_loop import MAX_CHECK_RETRY_COUNT
from tests.support.git_missions import shorten
from tests.support.runs import wait_until, write_step

CHECK = ("--check", "cat flag.py; grep -q right flag.py")
RIGHT_TURN = [write_step("flag.py", "right\n")]


def test_a_run_goes_through_a_failed_check_a_permission_and_a_comment_to_a_merge(project):
    base = project.run("rev-parse", "HEAD")
    run = project.start_run(
        [
            [write_step("flag.py", "wrong\n"), {"usage": [100, 20]}],
            [{"ask": "echo right > flag.py"}, {"usage": [10, 2]}, {"cost": 0.25}],
            [write_step("flag.py", "right\nnamed\n"), {"say": "Named it."}],
        ],
        *CHECK,
    )
    [request] = run.permission_requests
    assert request.detail == "echo right > flag.py"
    [listed] = project.run_json("runs", "list")["runs"]
    assert listed["pid"] and listed["sandboxed"] and listed["state"] == "permission"
    project.run_json("runs", "allow", request.id[:12], "--wait")
    assert project.get_no_gos(project.mission) == {}
    assert project.get_changes(project.mission) == {"flag.py": "added"}

    stop_all_runs(project.runs)
    requested_at = time.time()
    project.request_changes("--comment", "flag.py:1=Name the program")
    final_run = project.wait_for_state("submitted", after=requested_at)
    contract, failure, comment = project.list_prompts()
    assert "Add a flag" in contract and CHECK[1] in contract
    assert "exit code 1" in failure and "wrong" in failure
    assert "flag.py:1: Name the program\n> right" in comment and "Add a flag" not in comment
    assert final_run.worktree == run.worktree
    used = project.read_view().mission.ledger.used
    assert (used["modelTokens"], used["financialMicrounits"]) == (132, 250_000)

    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert (project.root / "flag.py").read_text() == "right\nnamed\n"
    assert project.verify_clone(base) == ["exact"]
    assert not Path(run.worktree).exists()
    project.wait_for_state("finished")
    assert project.run_json("audit")


def test_failures_are_returned_up_to_the_limit_and_then_submitted_as_a_no_go(project):
    run = project.start_run([[write_step("flag.py", "wrong\n")]], *CHECK)
    assert run.state == "submitted" and run.usage.cost_usd is None
    assert len(project.list_prompts()) == 1 + MAX_CHECK_RETRY_COUNT
    assert "failed" in str(project.get_no_gos(project.mission))


def test_a_directive_interrupts_a_turn_and_a_later_one_reopens_the_submission(project):
    turns = [[{"sleep": 600}], [*RIGHT_TURN, {"say": "Renamed."}], [{"say": "It is in flag.py."}]]
    project.start_command(project.write_agent(turns))
    wait_until(lambda: project.get_run().state == "running" and project.list_prompts())
    project.run_as_owner("mission", "say", project.mission, "Call it --version")
    project.wait_for_state("submitted")
    posted_at = time.time()
    project.run_as_owner("mission", "say", project.mission, "Where is it?")
    project.wait_for_state("submitted", after=posted_at)
    _, first_directive, second_directive = project.list_prompts()
    assert "Call it --version" in first_directive and "Where is it?" in second_directive
    messages = project.run_json("mission", "messages", project.mission)
    assert "It is in flag.py." in str(messages)
    assert project.get_changes(project.mission) == {"flag.py": "added"}


def test_a_question_waits_for_the_signed_answer(project):
    run = project.start_run([[{"say": "I looked.\nQUESTION: Long or short?"}], RIGHT_TURN])
    assert run.state == "asking"
    [row] = [row for row in project.run_json("status")["inbox"] if row["kind"] == "needs_human"]
    assert "Long or short?" in str(row)
    stop_all_runs(project.runs)
    project.run_as_owner("mission", "answer", project.mission, "Long")
    project.wait_for_state("submitted")
    assert "Answer: Long" in project.list_prompts()[1]


def test_rework_continues_the_conversation_on_the_new_base(project):
    turns = [[write_step("auth.py", text), {"usage": [50, 0]}] for text in ("ours\n", "both\n")]
    first_run = project.start_run(turns)
    project.approve(project.mission)
    project.commit_files({"auth.py": "theirs\n"})
    project.run_json("merge", project.mission, expected_exit_code=2)
    stop_all_runs(project.runs)
    project.mission = shorten(project.run_as_owner("rework", project.mission)["mission"])
    project.run_id = wait_until(lambda: project.runs.list_runs()[1:])[0].id
    run = project.wait_for_state("submitted")
    assert (run.conversation, run.worktree) == (first_run.conversation, first_run.worktree)
    assert project.read_view().mission.ledger.used["modelTokens"] == 50
    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert (project.root / "auth.py").read_text() == "both\n"


def test_a_hand_over_gives_the_worktree_and_the_contract_to_another_agent(project):
    first_turn = [write_step("half.py", "half\n"), {"usage": [7, 0]}, {"say": "QUESTION: Go on?"}]
    project.start_run([first_turn])
    successor = project.write_agent([[*RIGHT_TURN, {"usage": [5, 0]}]])
    run = project.resume_run("--agent-command", successor, "--message", "Finish it")
    [prompt] = project.list_prompts()
    assert "Add a flag" in prompt and "Finish it" in prompt
    assert run.usage.token_count == project.read_view().mission.ledger.used["modelTokens"] == 12
    assert project.get_changes(project.mission) == {"flag.py": "added", "half.py": "added"}


def test_a_spent_budget_stops_the_run_until_it_is_extended(project):
    turns = [[write_step("flag.py", "wrong\n"), {"usage": [150, 0]}], RIGHT_TURN]
    run = project.start_run(turns, *CHECK, "--budget", "modelTokens=100", expected_exit_code=1)
    assert run.fault.kind == "budget" and "150 of 100" in run.fault.cause
    assert len(project.list_prompts()) == 1
    assert project.read_view().mission.ledger.used["modelTokens"] == 100
    project.run_as_owner("mission", "extend", project.mission, "--budget", "modelTokens=1000")
    project.wait_for_state("submitted", after=run.state_changed_at)
    assert project.read_view().mission.ledger.used["modelTokens"] == 150


def test_a_budget_ends_a_turn_and_resuming_submits_the_work_so_far(project):
    turns = [[*RIGHT_TURN, {"cost": 2}, {"sleep": 600}]]
    run = project.start_run(turns, "--budget", "$1", expected_exit_code=1)
    assert run.fault.kind == "budget" and run.pid is None
    assert project.resume_run().state == "submitted"
    assert len(project.list_prompts()) == 1
    assert project.get_changes(project.mission) == {"flag.py": "added"}


def test_cancelling_the_mission_ends_its_run(project):
    project.start_command(project.write_agent([[{"sleep": 600}]]))
    project.wait_for_state("running")
    project.run_as_owner("mission", "cancel", project.mission, "--reason", "Not now")
    assert project.wait_for_state("finished").pid is None
