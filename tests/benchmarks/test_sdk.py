"""Opening an SDK database, beside the SDK's own `inspect`. Both are in CPU time, best of three."""

import time

from missiondeck.missions.sources import open_source
from tests.support.sdk import run_sdk_scenario


def measure_full_read(path):
    started_at = time.process_time()
    with open_source(path) as source:
        (mission_id,) = source.get_mission_versions()
        counts = source.get_view(mission_id).event_count, len(source.list_events(mission_id))
    return time.process_time() - started_at, counts


def test_open_a_database(tmp_path, rng, scale, record):
    events = round(3000 * scale)
    inspect = run_sdk_scenario("chatter", tmp_path, rng.random(), events)
    seconds, counts = min(measure_full_read(tmp_path / "authority.sqlite") for _ in range(3))
    assert counts == (events, events)
    record(
        f"Open an SDK database with all its {events:,} Events",
        f"{seconds * 1000:.0f} ms, {inspect['seconds'] / seconds:.1f}× faster",
        f"SDK inspect {inspect['seconds'] * 1000:.0f} ms, {inspect['events']:,} Events",
        "≥ 2× faster",
    )
