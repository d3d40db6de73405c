"""The order of needs: urgency, deadlines, aging, weighted fairness and free slots."""

from collections import Counter
from itertools import repeat

from hypothesis import given
from hypothesis import strategies as st

from missiondeck.agents.priority import MAX_WEIGHT, GroupBacklog, interleave_by_weight
from tests.support.agents import list_need_kinds, list_needs


async def list_work_names(agent):
    return [need.work.partition("/")[2] for need in await list_needs(agent)]


async def test_urgency_and_deadlines_order_one_group(team):
    team.mission = team.create_mission(deadline="3h")
    for urgency in ("routine", "normal", "high", "critical"):
        await team.offer_work(urgency, urgency=urgency)
    await team.offer_work("due", urgency="routine", deadline="1h")
    expected = ["due", "critical", "high", "normal", "routine"]
    assert await list_work_names(team.worker) == expected
    assert await list_work_names(await team.login("builder")) == expected


async def test_old_work_precedes_newer_critical_work(team):
    await team.offer_work("old", urgency="high")
    await team.offer_work("first", urgency="critical")
    team.harness.clock_offset_seconds = 9 * 3600
    await team.offer_work("second", urgency="critical")
    assert await list_work_names(team.worker) == ["first", "old", "second"]


async def test_groups_get_turns_in_proportion_to_urgency(team):
    urgent_mission = team.create_mission()
    for index in range(5):
        await team.offer_work(f"n{index}")
    for index in range(9):
        await team.offer_work(f"c{index}", urgent_mission, urgency="critical")
    served_missions = []
    for _ in range(10):
        team.harness.clock_offset_seconds += 1
        [need] = (await team.worker.next(limit=1)).needs
        served_missions.append(need.mission)
        await team.worker.accept(need.work)
        await team.coordinator.cancel_work(need.work, reason="Counted")
    assert served_missions[0] == urgent_mission
    assert Counter(served_missions) == {urgent_mission: 8, team.mission: 2}


async def test_near_deadline_raises_the_weight_of_a_group(team):
    await team.offer_work("relaxed")
    await team.offer_work("due", team.create_mission(deadline="30m"))
    assert await list_work_names(team.worker) == ["due", "relaxed"]


@given(st.lists(st.sampled_from([1, 2, 4, 8, MAX_WEIGHT]), min_size=2, max_size=4))
def test_every_group_gets_a_turn_within_the_sum_of_the_weights(weights):
    turn_times, served, window = [[] for _ in weights], [], sum(weights)
    for turn in range(3 * window):
        backlogs = [
            GroupBacklog(repeat((index, weight)), turn_times[index][-MAX_WEIGHT:])
            for index, weight in enumerate(weights)
        ]
        served.append(next(interleave_by_weight(backlogs)))
        turn_times[served[-1]].append(f"{turn:06}")
    for start in range(2 * window):
        assert Counter(served[start : start + window]) == dict(enumerate(weights))


async def test_start_is_listed_only_with_a_free_slot(team):
    team.worker.session.credentials.register_agent(max_concurrency=1)
    started = await team.start_work("first")
    await team.worker.accept(await team.offer_work("second"))
    assert await list_need_kinds(team.worker) == ["continue"]
    await team.submit_result(started.run)
    assert await list_need_kinds(team.worker) == ["start"]
