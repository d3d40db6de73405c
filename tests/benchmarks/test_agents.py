"""Command throughput of each agent interface, and the latency of `next` on a long history."""

import subprocess
import sys
import time
from statistics import median

from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.signer import hash_salted_text
from tests.support.agents import AgentTeam, connect_cli, connect_mcp, expand_mission_id


async def measure_median_seconds(call, count):
    durations = []
    for _ in range(count):
        start_time = time.perf_counter()
        await call()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def append_messages(team, event_count, rng):
    """Fill the Mission's history with signed Messages, a thousand to a transaction."""
    harness, group_id = team.harness, ids.get_group_id(expand_mission_id(team.mission))
    signer = team.coordinator.session.signer
    epochs = {"session_epoch": team.coordinator.session.epoch, "membership_epoch": 1}
    for _ in range(event_count // 1000):
        with harness.authority.begin_batch(group_id) as batch:
            for _ in range(1000):
                salted_text, content_hash = hash_salted_text(f"Note {rng.random()}")
                payload = {"messageId": ids.generate_id("message"), "contentHash": content_hash}
                batch.execute_command(
                    signer.sign_command(CommandKind.POST_MESSAGE, payload, group_id, **epochs),
                    salted_text,
                )


async def test_command_throughput_of_each_interface(harness, rng, scale, record):
    count = int(2000 * scale)

    def build_post_call(call, mission):
        return lambda: call("post", place=mission, text=f"Note {rng.random()}")

    async def post_directly():
        harness.coordinator.post_message(baseline_mission, f"Note {rng.random()}")

    baseline_mission = harness.create_mission()
    baseline_seconds = await measure_median_seconds(post_directly, count)
    baseline_label = f"Commands sent directly {1 / baseline_seconds:,.0f}/s"
    async with AgentTeam(harness) as team:
        api_seconds = await measure_median_seconds(
            lambda: team.coordinator.post(team.mission, f"{rng.random()}"), count
        )
        assert len((await team.coordinator.messages(team.mission, limit=100)).messages) == 100
    record(
        f"{count:,} Commands, agent API", f"{1 / api_seconds:,.0f}/s", baseline_label, "≥ 1,000/s"
    )

    async with connect_mcp("served", harness.root) as call:
        mission = ids.get_tag(harness.create_mission(coordinator="served"))
        mcp_seconds = await measure_median_seconds(build_post_call(call, mission), count // 4)
    record(f"{count // 4:,} Commands, MCP on stdio", f"{1 / mcp_seconds:,.0f}/s", baseline_label)

    async def import_libraries():
        code = "import asyncio, click, nacl.signing, sqlite3; from pydantic import BaseModel"
        subprocess.run([sys.executable, "-c", code], check=True)

    async with connect_cli("shell", harness.root) as call:
        mission = ids.get_tag(harness.create_mission(coordinator="shell"))
        cli_seconds = await measure_median_seconds(build_post_call(call, mission), 3 + count // 200)
    import_seconds = await measure_median_seconds(import_libraries, 5)
    record(
        "One Command, CLI",
        f"{cli_seconds * 1e3:.0f} ms",
        f"its libraries load in {import_seconds * 1e3:.0f} ms",
    )


async def test_next_latency_on_a_long_history(harness, rng, scale, record):
    event_count = int(100_000 * scale)
    async with AgentTeam(harness) as team:
        work = await team.offer_work()
        short_history_seconds = await measure_median_seconds(team.worker.next, 200)
        append_messages(team, event_count, rng)
        rebuild_seconds = await measure_median_seconds(team.worker.next, 1)
        long_history_seconds = await measure_median_seconds(team.worker.next, 200)
        assert [need.work for need in (await team.worker.next()).needs] == [work]
        post_seconds = await measure_median_seconds(
            lambda: team.coordinator.post(team.mission, "More"), 500
        )
    size_label = f"{event_count:,} Events"
    record(
        f"What next, {size_label}",
        f"{long_history_seconds * 1e3:.2f} ms",
        f"{short_history_seconds * 1e3:.2f} ms at 6 Events",
    )
    record(f"Rebuilding a queue from {size_label}", f"{rebuild_seconds * 1e3:.0f} ms")
    record(f"Commands, agent API, {size_label}", f"{1 / post_seconds:,.0f}/s", target="≥ 1,000/s")
