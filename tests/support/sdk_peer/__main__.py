"""Drives the real SDK, under its own Python: `python sdk_peer SCENARIO DIRECTORY SEED SIZE`.

It writes a database, Artifacts, the gateway's wire Events, their registry, and `report.json`,
which has the SDK's own state of each Mission.
"""

import asyncio
import json
import shutil
import sys
import time
from pathlib import Path

from driver import OWNER
from missionweaveprotocol.control import HumanControl, HumanIdentity
from missionweaveprotocol.core import Core
from missionweaveprotocol.gateway import CoreGatewayAdapter
from missionweaveprotocol.store import SQLiteStore
from scenarios import ScenarioDriver


async def save_database(driver):
    store = SQLiteStore(driver.directory / "authority.sqlite")
    await store.transact(lambda state: vars(state).update(vars(driver.state)))
    await store.close()


def export_events(driver):
    gateway = CoreGatewayAdapter(driver.core, None, None, authority_private_key=driver.private_key)
    wire = [
        gateway._translate_event(entry)
        for events in driver.state.events.values()
        for entry in events
    ]
    (driver.directory / "events.jsonl").write_text(
        "".join(json.dumps(entry) + "\n" for entry in wire)
    )
    binding = {"keyId": wire[0]["signature"]["keyId"], "principal": wire[0]["acceptedBy"]}
    binding |= {"algorithm": "Ed25519", "publicKey": driver.public_key, "validityHistory": []}
    binding["validFrom"] = "2020-01-01T00:00:00Z"
    registry = {"organizationId": "urn:test:us", "bindings": [binding]}
    (driver.directory / "registry.json").write_text(json.dumps(registry))


async def summarize_missions(driver):
    control, report = HumanControl(driver.core, HumanIdentity.generate(OWNER.id)), {}
    ledger = driver.state.budget_ledger
    for mission_id in driver.state.missions:
        inspection = await control.inspect(mission_id)
        used = {entry.work_item_id: entry.usage.model_tokens for entry in ledger.work_items}
        report[mission_id] = {
            "state": inspection.mission.status,
            "revision": inspection.mission.revision,
            "submitted": list(inspection.mission.submitted_artifact_hashes),
            "owner": inspection.mission.owner.id,
            "parent": inspection.mission.parent_mission_id,
            "follows": inspection.mission.follow_up_of_mission_id,
            "events": [event.kind for event in inspection.events],
            "used": next(
                entry for entry in ledger.missions if entry.mission_id == mission_id
            ).usage.model_tokens,
            "work": {
                entry.id: [
                    entry.status,
                    entry.assignee_id,
                    entry.execution_lease_id,
                    used[entry.id],
                ]
                for entry in inspection.work_items
            },
        }
    return report


def list_redacted_texts(driver):
    amendments = list(driver.state.message_amendments.values())
    redacted_ids = {entry.message_id for entry in amendments if entry.kind == "redaction"}
    texts = [entry.replacement_content for entry in amendments if entry.message_id in redacted_ids]
    return [*filter(None, texts), *(driver.state.messages[entry].content for entry in redacted_ids)]


async def measure_inspect(path, mission_id):
    store = SQLiteStore(path)
    started_at = time.process_time()
    inspection = await HumanControl(Core(store), HumanIdentity.generate(OWNER.id)).inspect(
        mission_id
    )
    seconds = time.process_time() - started_at
    await store.close()
    return {"seconds": seconds, "events": len(inspection.events)}


async def measure_command_rate(driver, path, mission_id, count=5):
    """Return Commands per second on its SQLite store. The SDK signs and verifies none of them."""
    store = SQLiteStore(path)
    driver.core = Core(store, clock=lambda: driver.now)
    started_at = time.perf_counter()
    for number in range(count):
        await driver.post_message(driver.state.missions[mission_id], f"Message {number}")
    rate = count / (time.perf_counter() - started_at)
    await store.close()
    return rate


async def main(scenario, directory, seed, size):
    driver = ScenarioDriver(Path(directory), seed)
    await driver.register_agents()
    run_scenario = {"random": driver.run_random_commands, "chatter": driver.post_messages}[scenario]
    await run_scenario(int(size))
    await save_database(driver)
    if scenario == "chatter":
        path, (mission_id,) = driver.directory / "authority.sqlite", driver.state.missions
        runs = [await measure_inspect(path, mission_id) for _ in range(3)]
        report = min(runs, key=lambda run: run["seconds"])
        scratch = shutil.copy(path, path.with_name("scratch.sqlite"))
        report["commands_per_second"] = await measure_command_rate(driver, scratch, mission_id)
    else:
        export_events(driver)
        report = {
            "missions": await summarize_missions(driver),
            "redacted": list_redacted_texts(driver),
        }
    (driver.directory / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
