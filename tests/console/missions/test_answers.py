"""Answering a question from the command line and from the console."""

import json

from missiondeck.review.poll import review
from tests.support.agents import AgentTeam, expand_mission_id
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE, RawAgentClient
from tests.support.programs import run_cli, run_cli_json
from tests.support.receipts import build_receipt, build_status, write_receipts


def list_receipt_rows(harness):
    rows = run_cli_json("status", cwd=harness.root)["inbox"]
    return [(row["kind"], row["reason"]) for row in rows if row["kind"] != "approve"]


def write_status(harness, mission_id, receipt_id, payload, **fields):
    goal_hash = harness.get_mission(mission_id).goal_hash
    receipt = build_receipt(receipt_id, payload=payload, goal=goal_hash, **fields)
    return write_receipts(harness.root / f"{receipt_id}.json", receipt)


def test_an_emitted_question_has_a_row_until_it_is_answered(harness):
    mission_id = harness.create_submitted_mission()
    goal_hash = harness.get_mission(mission_id).goal_hash
    emit = ["receipts", "emit", "--producer=dev", "--id=ask-1", f"--goal={goal_hash}"]
    run_cli_json(*emit, cwd=harness.root, stdin=json.dumps(build_status("needs_human")))
    assert list_receipt_rows(harness) == [("needs_human", "dev: ask-1: Renew the token")]

    assert run_cli("inbox", "dismiss", "ask-1", cwd=harness.root).returncode == 2

    answer = ["mission", "answer", mission_id, "Renewed", "--passphrase-stdin"]
    assert run_cli(*answer, cwd=harness.root, stdin="wrong").returncode == 2
    assert run_cli_json(*answer, cwd=harness.root, stdin=PASSPHRASE)["receipt"] == "ask-1"
    assert list_receipt_rows(harness) == []
    assert "No question" in run_cli(*answer, cwd=harness.root, stdin=PASSPHRASE).stderr


def test_the_owner_can_dismiss_a_status_that_follows_cancellation(harness):
    mission_id = harness.create_mission()
    harness.owner.cancel_mission(mission_id, "Unneeded")
    write_status(harness, mission_id, "late", build_status("needs_human"))
    dismiss = ["inbox", "dismiss", "late"]
    assert run_cli(*dismiss, cwd=harness.root).returncode == 2
    result = run_cli_json(*dismiss, "--passphrase-stdin", cwd=harness.root, stdin=PASSPHRASE)
    assert result["dismissed"]


def test_completion_problems_have_rows_only_under_a_missions_goal(harness):
    mission_id = harness.create_submitted_mission()
    RawAgentClient(harness, "outsider")
    verdict = {"schema": "acme.gate.v1", "verdict": "FAIL"}
    write_receipts(harness.root / "unrelated.json", build_receipt("unrelated", payload=verdict))
    write_status(harness, mission_id, "gate", verdict)
    write_status(
        harness,
        mission_id,
        "other",
        verdict,
        producer="outsider",
        emitted_at=harness.workspace.now(),
    )
    write_status(harness, mission_id, "step", build_status("done", proof=["report.txt"]))
    assert [kind for kind, _ in list_receipt_rows(harness)] == ["failed", "unproven", "notice"]
    (harness.root / "report.txt").touch()
    assert [kind for kind, _ in list_receipt_rows(harness)] == ["failed", "notice"]
    report = run_cli("review", mission_id, cwd=harness.root).stdout
    assert "from outside the Group, not counted: verdict: other reports FAIL" in report


async def test_the_console_stores_a_question_and_signs_its_answer(harness):
    mission_id = harness.create_mission()
    path = write_status(harness, mission_id, "ask-1", build_status("needs_human"))
    async with start_console(harness.root) as ui:
        await ui.wait_for_text("Open questions")
        path.unlink()
        await ui.pilot.press("Q")
        await ui.wait_for_text("Answer this question")
        await ui.pilot.press(*"Done", "tab", *PASSPHRASE, "enter")
        await ui.wait_for_text("Answered.")
    assert [entry.answer for entry in harness.workspace.get_view(mission_id).questions] == ["Done"]


async def test_the_review_reloads_after_an_answer(harness):
    mission_id = harness.create_submitted_mission()
    write_status(harness, mission_id, "ask-1", build_status("needs_human"))
    assert not review(harness.workspace, mission_id).go
    async with start_console(harness.root) as ui:
        await ui.wait_for_text("Open questions")
        await ui.pilot.press("r")
        await ui.wait_for_text("NO-GO", "A approve")
        await ui.pilot.press("Q")
        await ui.wait_for_text("Answer this question")
        await ui.pilot.press(*"Done", "tab", *PASSPHRASE, "enter")
        await ui.wait_for_text_removed("Answer this question")
        await ui.wait_for_text_removed("NO-GO")
        assert "SIGNING STOPPED" not in ui.screen_text


def test_the_cli_asks_with_choices_and_answers_by_number(harness):
    run_cli_json("agent", "register", "solo", cwd=harness.root)
    mission_id = harness.create_mission(coordinator="solo")
    ask = ["agent", "ask", mission_id, "Which format?", "--choices=CSV", "--choices=JSON"]
    question = run_cli_json(*ask, "--as=solo", cwd=harness.root)["question"]
    assert list_receipt_rows(harness) == [("needs_human", "solo: Which format?")]
    wait = ["agent", "wait", "--as=solo", "--timeout=0"]
    assert run_cli(*wait, cwd=harness.root).returncode == 1

    answer = ["mission", "answer", mission_id, "--passphrase-stdin"]
    assert "no choice 3" in run_cli(*answer, "--choice=3", cwd=harness.root).stderr
    run_cli_json(*answer, "--choice=2", cwd=harness.root, stdin=PASSPHRASE)
    assert "Answer: JSON" in run_cli(*wait, cwd=harness.root).stdout

    assert "Which format" in run_cli("search", "format", cwd=harness.root).stdout

    redact = ["mission", "redact", mission_id, question, "--reason=Private", "--passphrase-stdin"]
    run_cli_json(*redact, cwd=harness.root, stdin=PASSPHRASE)
    assert "Which format" not in run_cli("mission", "show", mission_id, cwd=harness.root).stdout
    assert "Which format" not in run_cli("search", "format", cwd=harness.root).stdout


async def test_the_cli_answer_unblocks_work(harness):
    async with AgentTeam(harness) as team:
        for name in ("one", "two"):
            await team.worker.block((await team.start_work(name)).run, reason="No key")
        answer = ["mission", "answer", team.mission, "Use staging", "--passphrase-stdin"]
        assert "--work with one of: one, two" in run_cli(*answer, cwd=harness.root).stderr
        run_cli_json(*answer, f"--work={team.mission}/two", cwd=harness.root, stdin=PASSPHRASE)
        assert team.get_work_item(f"{team.mission}/one").state == "blocked"
        run_cli_json(*answer, cwd=harness.root, stdin=PASSPHRASE)
        assert [kind for kind, _ in list_receipt_rows(harness)] == ["running"]


async def test_the_console_answers_the_selected_row_with_one_digit(harness):
    async with AgentTeam(harness) as team:
        await team.coordinator.ask(team.mission, "Which zone?")
        await team.coordinator.ask(team.mission, "Which format?", choices=["CSV", "[b]JSON"])
        async with start_console(harness.root) as ui:
            await ui.wait_for_text("Open questions")
            await ui.pilot.press("down", "Q")
            await ui.wait_for_text("press its number", "2 [b]JSON")
            await ui.pilot.press("2")
            await ui.wait_for_text("Passphrase")
            await ui.pilot.press(*PASSPHRASE, "enter")
            await ui.wait_for_text("Answered.")
        questions = harness.workspace.get_view(expand_mission_id(team.mission)).questions
        assert [question.answer for question in questions] == [None, "[b]JSON"]


async def test_the_console_answer_unblocks_work(harness):
    async with AgentTeam(harness) as team:
        started = await team.start_work()
        await team.worker.block(started.run, reason="No key")
        async with start_console(harness.root) as ui:
            await ui.wait_for_text("Q answer")
            await ui.pilot.press("Q")
            await ui.wait_for_text("Answer and unblock", "No key")
            await ui.pilot.press(*"Use staging", "tab", *PASSPHRASE, "enter")
            await ui.wait_for_text("Answered.")
        assert team.get_work_item(started.work).state == "queued"
