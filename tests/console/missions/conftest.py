from contextlib import asynccontextmanager

import pytest

from missiondeck_console.presentation.location import Location
from tests.support.console import start_console


@pytest.fixture
def visit(harness):
    """Start the console on the harness's project, and open one view of one Mission."""

    @asynccontextmanager
    async def open_mission_view(kind, mission_id, part=None, **options):
        async with start_console(harness.root, **{"size": (140, 44)} | options) as ui:
            await ui.wait_until(
                lambda: any(row.id == mission_id for row in ui.context.snapshot.missions)
            )
            ui.open_location(Location(kind, mission_id, part))
            await ui.wait_for_text("Summary" if kind == "review" else "Overview")
            if kind == "review":
                await ui.wait_until_idle()  # Until its first poll ends, a change reloads it.
            yield ui

    return open_mission_view
