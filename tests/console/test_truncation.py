from tests.support.acp import build_folder, extend_log
from tests.support.agents import AgentTeam
from tests.support.programs import run_cli, run_cli_json


def test_search_reports_hits_beyond_the_limit(tmp_path):
    for name in "abc":
        build_folder(tmp_path / name, "drafting").append_text("proposal.md", "zeppelin\n")
    for limit, is_truncated in ((2, True), (3, False)):
        arguments = ("search", "zeppelin", tmp_path, "--limit", str(limit))
        report = run_cli_json(*arguments)
        assert (len(report["hits"]), report["truncated"]) == (limit, is_truncated)
        assert ("Raise --limit" in run_cli(*arguments).stdout) == is_truncated


def test_mission_messages_lists_more_than_500(harness):
    mission_id = harness.create_mission()
    for number in range(501):
        harness.coordinator.post_message(mission_id, f"Message {number}")
    messages = run_cli_json("mission", "messages", mission_id, cwd=harness.root)["messages"]
    assert (len(messages), messages[0]["text"]) == (501, "Message 0")


async def test_agent_results_report_truncation(harness):
    async with AgentTeam(harness) as team:
        lead = team.coordinator
        for text in ("First", "Second"):
            harness.owner.post_message(harness.workspace.get_mission_versions().popitem()[0], text)
        latest = await lead.messages(team.mission, limit=1)
        assert ([info.text for info in latest.messages], latest.truncated) == (["Second"], True)
        assert not (await lead.messages(team.mission, limit=2)).truncated
        assert (await lead.events(team.mission, limit=1)).truncated
        assert not (await lead.events(team.mission)).truncated
        assert (await lead.next(limit=1)).truncated
        assert not (await lead.next()).truncated
        await team.start_work()
        await lead.receipts_emit(payload={"schema": "note.v1"}, mission=team.mission)
        assert (await lead.receipts_list(mission=team.mission, limit=1)).truncated
        assert not (await lead.receipts_list(mission=team.mission)).truncated


def test_acp_step_reports_a_partial_thread(tmp_path):
    extend_log(build_folder(tmp_path, "decision_review"), 60)
    arguments = ("acp", "show", "--folder", tmp_path, "--at")
    assert run_cli_json(*arguments, "60")["truncated"]
    assert "the nearest 20" in run_cli(*arguments, "60").stdout
    assert not run_cli_json(*arguments, "2")["truncated"]
