"""A team: a Coordinator that plans and reviews over MCP, and Workers in parallel worktrees."""

import time
from pathlib import Path

from tests.support.runs import wait_until, write_step


def coordinate_step(action, **arguments):
    return {"mcp": "coordinate", "arguments": {"action": action, **arguments}}


def plan_step(name, **arguments):
    mission = r"{{mission ([0-9a-f]+)}}"
    return coordinate_step(
        "plan", mission=mission, name=name, goal=f"Do {name}", covers=["done-1"], **arguments
    )


def review_step(action="verify", **arguments):
    """Review the last result that the prompt lists."""
    return coordinate_step(
        action, work=r"{{, work (\S+)\)}}", **(arguments or {"evidence": "Read it"})
    )


def start_team(project, coordinator_turns, *worker_turns, options=(), **run_options):
    commands = [
        part for turns in worker_turns for part in ("--worker-command", project.write_agent(turns))
    ]
    return project.start_run(coordinator_turns, *commands, *options, **run_options)


def test_a_conflict_between_two_workers_is_resolved_and_merged(project):
    base = project.run("rev-parse", "HEAD")
    # The first Worker also takes `resolve`, whose worktree has conflict markers.
    left_script = (
        "if grep -q '<<<' auth.py; then echo both; else echo left; fi > new; mv new auth.py"
    )
    coordinator_turns = [
        [plan_step("left"), plan_step("right"), {"usage": [1000, 0]}],
        [review_step()],
        [review_step()],
        [plan_step("resolve")],
        [review_step(), {"usage": [100, 0]}],
    ]
    run = start_team(
        project,
        coordinator_turns,
        [[{"shell": left_script}, {"usage": [10, 0]}]],
        [[write_step("auth.py", "right\n"), {"usage": [1, 0]}]],
        options=("--workers", "2", "--check", "! grep '<<<' auth.py"),
    )
    assert run.state == "submitted"
    prompts = project.list_prompts()
    assert "+left" in str(prompts) and "conflict in auth.py" in prompts[3]
    _, left, right, resolve = project.runs.list_runs()
    assert left.identity != right.identity and left.worktree != right.worktree
    assert "conflict markers" in project.list_prompts(resolve.id)[0]
    assert project.read_view().mission.ledger.used["modelTokens"] == 1121
    review = project.review(project.mission)
    assert review["selfReportedCriteria"] == 0 and project.get_no_gos(project.mission) == {}
    project.approve(project.mission)
    project.run_json("merge", project.mission)
    assert (project.root / "auth.py").read_text() == "both\n"
    assert project.verify_clone(base) == ["exact"]
    project.wait_for_state("finished")
    assert (
        not Path(run.worktree).exists() and len(project.run("worktree", "list").splitlines()) == 1
    )
    assert project.run_json("audit")


def test_a_rejection_a_failed_merged_check_and_a_change_request_reach_their_agents(project):
    coordinator_turns = [
        [plan_step("first")],
        [review_step("reject", reason="Add a second line")],
        [review_step()],
        [plan_step("fix", depends_on=["first"])],
        [review_step()],
        [plan_step("rename")],
        [review_step()],
    ]
    append_line = [{"shell": "echo line >> lines.txt"}]
    check = "test $(wc -l < lines.txt) -ge 3"
    # A Worker's second turn answers its own failed check, and leaves that to the team.
    start_team(
        project, coordinator_turns, [append_line, [], append_line], options=("--check", check)
    )
    first_worker = project.runs.list_runs()[1]
    assert "Add a second line" in project.list_prompts(first_worker.id)[2]
    assert "depends_on: first" in project.list_prompts()[3]
    assert project.get_no_gos(project.mission) == {}
    requested_at = time.time()
    project.request_changes("--comment", "lines.txt:1=One more")
    project.wait_for_state("submitted", after=requested_at)
    assert "lines.txt:1: One more\n> line" in project.list_prompts()[5]
    assert project.run_json("review", project.mission)["git"]["changes"][0]["path"] == "lines.txt"


def test_a_team_survives_a_kill_and_stops_and_resumes_as_one(project):
    coordinator = project.write_agent([[plan_step("only")], [review_step()]])
    worker = project.write_agent([[write_step("a.py", "a\n"), {"sleep": 600}], [{"sleep": 600}]])
    project.start_command(coordinator, "--worker-command", worker)

    def count_worker_prompts():
        return sum(len(project.list_prompts(run.id)) for run in project.runs.list_runs()[1:])

    wait_until(lambda: project.get_run().state == "idle" and count_worker_prompts() == 1)
    project.kill_supervisor()
    assert [run.state for run in project.runs.list_runs()] == ["interrupted"] * 2
    project.run_json("runs", "resume", project.mission)
    wait_until(lambda: count_worker_prompts() == 2)
    assert len(project.run_json("runs", "stop", project.run_id)["stopped"]) == 2
    assert project.resume_run().state == "submitted"
    assert project.get_changes(project.mission) == {"a.py": "added"}


def test_a_coordinator_cannot_write_the_project_and_fails_if_it_plans_nothing(project):
    write_attempt = {"mcp": "acp", "arguments": {"action": "acp_init", "folder": "made"}}
    turns = [[write_attempt, {"say": "{output}"}]]
    run = start_team(project, turns, [], expected_exit_code=1)
    assert run.fault.kind == "no_progress" and "`plan`" in run.fault.cause
    assert "There is no tool `acp`" in str(project.run_json("runs", "logs", run.id))
    assert not (project.root / "made").exists()
