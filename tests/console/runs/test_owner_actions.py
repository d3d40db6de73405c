"""The owner's other commands, applied to a supervised Mission."""

import time

from missiondeck.runs.control import stop_all_runs, wake_supervisor
from tests.console.runs.test_team import plan_step, review_step, start_team
from tests.support.git_missions import shorten
from tests.support.runs import wait_until, write_step


def test_a_team_with_a_spent_budget_continues_after_an_extension(project):
    worker_turns = [
        [write_step("a.py", "wrong\n"), {"usage": [150, 0]}],
        [write_step("a.py", "ok")],
    ]
    coordinator_turns = [
        [plan_step("only"), {"usage": [10, 0]}],
        [review_step(), {"usage": [1, 0]}],
    ]
    options = ("--budget", "modelTokens=100", "--check", "grep ok a.py")
    start_team(project, coordinator_turns, worker_turns, options=options, expected_exit_code=1)
    assert [run.fault.kind for run in project.runs.list_runs() if run.fault] == ["budget"]
    project.kill_supervisor()
    project.run_as_owner("mission", "extend", project.mission, "--budget", "modelTokens=1000")
    project.wait_for_state("submitted")
    assert project.read_view().mission.ledger.used["modelTokens"] == 161
    assert project.get_no_gos(project.mission) == {}


def test_a_workers_question_is_answered_and_an_approved_team_mission_is_reworked(project):
    coordinator_turns = [[plan_step("edit")], [review_step()]] * 2
    ask_once = "grep -q theirs auth.py || echo QUESTION: Which?"
    worker_turns = [
        [{"shell": ask_once}, {"say": "{output}"}, write_step("auth.py", "both\n")],
        [write_step("auth.py", "ours\n")],
    ]
    start_team(project, coordinator_turns, worker_turns)
    worker = project.runs.list_runs()[1]
    assert worker.state == "asking"
    project.kill_supervisor()
    project.run_as_owner("mission", "answer", project.mission, "The long one")
    project.wait_for_state("submitted")
    assert "The long one" in project.list_prompts(worker.id)[1]

    project.approve(project.mission)
    project.commit_files({"auth.py": "theirs\n"})
    project.run_json("merge", project.mission, expected_exit_code=2)
    stop_all_runs(project.runs)
    project.mission = shorten(project.run_as_owner("rework", project.mission)["mission"])
    project.run_id = wait_until(lambda: project.runs.list_runs()[2:])[0].id
    project.wait_for_state("submitted")
    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert (project.root / "auth.py").read_text() == "both\n"


def test_a_replacement_coordinator_ends_the_run_and_takes_over_its_worktree(project):
    run = project.start_run([[write_step("half.py", "half\n"), {"ask": "true"}]])
    project.run_json("agent", "register", "lead")
    project.run_as_owner("mission", "coordinator", project.mission, "lead")
    assert project.wait_for_state("finished").pid is None
    assert "context" in [need["kind"] for need in project.run_as_agent("next")["needs"]]
    project.run_as_agent("context", project.mission)
    work = f"{project.mission}/change-1"
    assert [need["kind"] for need in project.run_as_agent("next")["needs"]] == ["failed"]
    project.run_as_agent("offer", work, "--to", "lead")
    project.run_as_agent("accept", work)
    assert project.run_as_agent("start", work, "--worktree")["worktree"] == run.worktree


def test_a_question_is_asked_once_if_the_supervisor_is_killed_as_the_turn_ends(project):
    run = project.start_run([[write_step("a.py", "a\n"), {"say": "QUESTION: Which?"}]])
    for has_asked in (True, False):
        stop_all_runs(project.runs)
        message = "QUESTION: Which?" if has_asked else "QUESTION: Why?"
        progress = run.progress._replace(
            is_asking=False, is_reply_pending=True, last_message=message
        )
        project.runs.write_run(run._replace(state="running", progress=progress))
        resumed_at = time.time()
        wake_supervisor(project.runs)
        project.wait_for_state("asking", after=resumed_at)
    rows = [row for row in project.list_inbox_rows() if row["kind"] == "needs_human"]
    assert len(rows) == 2 and "Which?" in str(rows) and "Why?" in str(rows)


def test_unblocking_work_and_answering_agent_ask_start_the_supervisor(project):
    run = project.start_run([[{"ask": "true"}], [{"ask": "true"}], [write_step("a.py", "a\n")]])
    identity = ("--as", run.identity)
    project.kill_supervisor()
    [need] = project.run_json("agent", "next", *identity)["needs"]
    project.run_json("agent", "block", need["run"], "--reason", "No access", *identity)
    project.run_as_owner("mission", "answer", project.mission, "Access granted")
    wait_until(project.runs.is_supervisor_running, 10)
    wait_until(lambda: project.list_prompts()[1:] and project.get_run().permission_requests)
    project.kill_supervisor()
    project.run_json("agent", "ask", project.mission, "Which?", *identity)
    project.run_as_owner("mission", "answer", project.mission, "The long one")
    project.wait_for_state("submitted")
    _, first_prompt, second_prompt = project.list_prompts()
    assert "Access granted" in first_prompt and "The long one" in second_prompt


def test_a_worker_waits_for_its_execution_approval(project):
    coordinator_turns = [[plan_step("deploy", risk="external")], [review_step()]]
    start_team(project, coordinator_turns, [[write_step("a.py", "a\n")]])
    worker = project.runs.list_runs()[1]
    assert worker.state == "idle" and project.list_prompts(worker.id) == []
    project.run_as_owner("mission", "grant", project.mission, "deploy", "--epoch", "1")
    project.wait_for_state("submitted")
