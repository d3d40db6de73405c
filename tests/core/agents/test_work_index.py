"""A session's incremental needs equal those of a new session, and read few records."""

import random

import pytest

from missiondeck.agents.scheduling.agenda import read_agenda
from missiondeck.agents.session import AgentSession
from missiondeck.missions.storage.queries import Queries
from tests.support.agents import AgentTeam, list_needs


async def resolve_need(team, need):
    match need.kind:
        case "offer":
            await team.worker.accept(need.work)
        case "start":
            await team.worker.start(need.work, seconds=600)
        case "continue":
            await team.submit_result(need.run)
        case "verify":
            await team.coordinator.verify(need.work, evidence="Read it")
        case "assign":
            await team.coordinator.offer(need.work, to=["builder"])
        case "stranded":
            await team.coordinator.cancel_work(need.work, reason="Stranded")


@pytest.mark.parametrize("seed", range(3))
async def test_incremental_needs_equal_a_full_scan(harness, seed):
    rng, references = random.Random(seed), []
    async with AgentTeam(harness) as team:
        for number in range(8):
            dependencies = rng.sample(references, min(number, rng.randrange(3)))
            references.append(await team.offer_work(f"w{number}", depends_on=dependencies))
        for step in range(50):
            needs = []
            for agent in (team.coordinator, team.worker):
                agent_needs = await list_needs(agent)
                new_session = AgentSession(agent.session.credentials, agent.session.epoch)
                assert agent_needs == read_agenda(new_session, 100).needs
                needs += agent_needs
            if step % 12 == 11:
                harness.clock_offset_seconds += rng.choice([700, 100_000])
            elif step == 8:
                await team.coordinator.cancel_work(references[-3], reason="Dropped")
            elif needs:
                await resolve_need(team, rng.choice(needs))


async def test_next_reads_only_changed_work_items(harness, monkeypatch):
    async with AgentTeam(harness) as team:
        references = [await team.offer_work(f"w{number}") for number in range(40)]
        assert await list_needs(team.coordinator) == []
        await team.worker.accept(references[0])
        records, select_records = [], Queries._select_records

        def record_selection(*arguments):
            records.extend(selected := select_records(*arguments))
            return selected

        monkeypatch.setattr(Queries, "_select_records", record_selection)
        assert await list_needs(team.coordinator) == []
        assert {record.name for record in records if record.stored_kind == "WorkItem"} == {"w0"}
