"""Random keys, clicks and resizes during writes. Set CONSOLE_FUZZ_SEEDS=50 for a long run."""

import os
import random
import shutil

import pytest
from textual import events

from missiondeck_console.presentation.location import TABS, Location
from missiondeck_console.tui.actions import load_all_actions
from tests.support import receipts
from tests.support.acp import build_folder
from tests.support.console import HOSTILE_TEXT, start_console

pytestmark = pytest.mark.fault

SEEDS = range(int(os.environ.get("CONSOLE_FUZZ_SEEDS", 1)))
SIZES = [(80, 24), (200, 60), (100, 30), (40, 10), (12, 4)]


class RandomProject:
    """A project with folders, Missions and receipts that simulated agents modify."""

    def __init__(self, harness, rng):
        self.harness, self.rng, self.root = harness, rng, harness.root
        phases = ["drafting", "decision_review", "completed", "blocked"]
        self.folders = [build_folder(self.root / phase, phase) for phase in phases]
        self.mission_ids = [
            harness.create_submitted_mission({"a.md": HOSTILE_TEXT.encode(), "b.png": b"\0"}),
            harness.create_mission(),
        ]
        harness.create_queued_work(self.mission_ids[1], risk="destructive")
        harness.approve_mission(approved_id := harness.create_submitted_mission())
        self.finished_mission_ids = [approved_id]

    def apply_random_change(self):
        rng, harness, name = self.rng, self.harness, f"n{self.rng.getrandbits(32)}"
        folder, mission_id = rng.choice(self.folders), rng.choice(self.mission_ids)
        match rng.randrange(10):
            case 0:
                self.folders.append(
                    build_folder(self.root / name, "reviewing", objective=HOSTILE_TEXT)
                )
            case 1 if self.folders[1:]:
                self.folders.remove(folder)
                shutil.rmtree(folder)
            case 2:
                folder.append_text(
                    rng.choice(["events.jsonl", "readiness.md"]), "\n- [blocking] {\n"
                )
            case 3:
                self.mission_ids.append(harness.create_submitted_mission(objective=HOSTILE_TEXT))
            case 4:
                harness.create_verified_work(mission_id, name, files={"a.md": name.encode()})
                if mission_id != self.mission_ids[1]:
                    harness.coordinator.submit_mission(mission_id)
            case 5:
                harness.coordinator.post_message(mission_id, HOSTILE_TEXT)
            case 6:
                goal = harness.get_mission(mission_id).goal_hash
                state = rng.choice(["done", "failed"])
                status = receipts.build_receipt(
                    name, "lost", goal=goal, payload=receipts.build_status(state)
                )
                receipts.write_receipts(
                    self.root / "log.jsonl", *receipts.build_chain(3, goal=goal), status
                )
            case 7:
                (self.root / "log.jsonl").unlink(missing_ok=True)
            case _ if folder.phase not in ("completed", "blocked"):
                folder.advance_step()

    def choose_location(self):
        mission_id = self.rng.choice(self.mission_ids + self.finished_mission_ids)
        locations = [Location("review", mission_id), Location("mission", mission_id)] * 2
        locations += [
            Location("folder", str(self.rng.choice(self.folders))),
            Location("receipt", "r1"),
        ]
        return self.rng.choice([*locations, *map(Location, TABS)])

    def capture_state(self):
        """Return the Mission versions and files, except HTML exports, which are unconfirmed."""
        paths = (path for path in self.root.rglob("*") if ".missiondeck" not in path.parts)
        files = {
            path: path.read_bytes() for path in paths if path.is_file() and path.suffix != ".html"
        }
        return files, self.harness.workspace.get_mission_versions()


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_input_neither_crashes_nor_modifies_the_project(harness, seed):
    rng = random.Random(seed)
    keys = sorted({key for action in load_all_actions().values() for key in action.keys} - {"q"})
    keys += ["enter", "escape", "down"] * 6 + ["backspace", "日"]
    project = RandomProject(harness, rng)
    async with start_console(harness.root) as ui:
        ui.app.exit = lambda: None  # Random keys can select Quit in the palette.
        for _ in range(20):
            project.apply_random_change()
            state_before = project.capture_state()
            if rng.random() < 0.5:
                await ui.press_keys("escape")
                ui.open_location(project.choose_location())
                await ui.pilot.pause(rng.choice([0, 0.1]))
            # Post the keys as one type-ahead burst. Half are bound in the current view.
            bound_keys = [
                key
                for bound in ui.context.actions.get_available_actions()
                for key in bound.action.keys
            ]
            for key in rng.choices(bound_keys or keys, k=6) + rng.choices(keys, k=6):
                ui.app.post_message(events.Key(key, key if len(key) == 1 else None))
            await ui.pilot.pause()
            width, height = ui.app.size
            offset = (rng.randrange(width), rng.randrange(height))
            await ui.pilot.click(offset=offset, times=rng.choice([1, 2]))
            if rng.random() < 0.2:
                await ui.pilot.resize_terminal(*rng.choice(SIZES))
            assert ui.app.is_running
            assert project.capture_state() == state_before
