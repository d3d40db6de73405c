"""Regenerate the screenshots in this directory from the demo: python screenshots/make.py"""

import asyncio
import io
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from rich.console import Console
from rich.segment import Segment, Segments
from rich.terminal_theme import TerminalTheme
from textual.color import TRANSPARENT
from textual.pilot import Pilot
from textual.renderables.background_screen import BackgroundScreen

from missiondeck.review.comments import format_feedback, parse_comment_argument
from missiondeck.review.files import list_review_files
from missiondeck.review.poll import review
from missiondeck.review.signoff import request_changes
from missiondeck_console.demo.runner import DemoRunner, start_demo
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.app import ConsoleApp
from missiondeck_console.tui.launch import create_app

OUTPUT_DIRECTORY = Path(__file__).parent
COLUMN_COUNT, ROW_COUNT = 124, 38
COMMENT = "shop/checkout.py:11=GIFT20 makes this negative for a $5 order."

_TIMEOUT_SECONDS = 60
_FONTS = "ui-monospace, SFMono-Regular, Menlo, Consolas, DejaVu Sans Mono, monospace"


class ScreenshotSession:
    def __init__(self, app: ConsoleApp, pilot: Pilot[None]) -> None:
        self.app, self.pilot = app, pilot

    async def wait_for_text(self, *texts: str) -> None:
        await self.wait_until(lambda: all(text in self._render_text() for text in texts))

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise SystemExit(
                    f"Timed out after {_TIMEOUT_SECONDS} s. The screen:\n{self._render_text()}"
                )
            await self.pilot.pause(0.05)

    async def open_location(self, location: Location, *texts: str) -> None:
        self.app.context.navigator.open_location(location)
        await self.wait_for_text(*texts)

    async def save_screenshot(self, name: str, *texts: str, row_count: int = ROW_COUNT) -> None:
        """Wait until the screen shows `texts`, then save it as `name`.svg."""
        await self.pilot.resize_terminal(COLUMN_COUNT, row_count)
        await self.wait_for_text(*texts)
        await self.pilot.pause(0.3)
        console = Console(width=COLUMN_COUNT, file=io.StringIO(), record=True)
        console.print(Segments(self._render_segments()), end="")
        theme = self.app.context.theme.current
        background = theme.background.get_truecolor()
        foreground = (200, 205, 215) if theme.dark else (70, 75, 85)
        terminal_theme = TerminalTheme(background, foreground, [foreground] * 8)
        svg = console.export_svg(title="missiondeck", theme=terminal_theme, unique_id=name)
        (OUTPUT_DIRECTORY / f"{name}.svg").write_text(_remove_web_fonts(svg), encoding="utf-8")
        print(f"{name}.svg")

    def _render_text(self) -> str:
        return "".join(segment.text for segment in self._render_segments())

    def _render_segments(self) -> list[Segment]:
        # BackgroundScreen is Textual's public renderable for a composited screen.
        segments = self.app.console.render(BackgroundScreen(self.app.screen, TRANSPARENT))
        return list(Segment.simplify(segments))


def _remove_web_fonts(svg: str) -> str:
    """Return `svg` with local fonts instead of web fonts."""
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", _FONTS)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return "\n".join(filter(str.strip, svg.splitlines())) + "\n"


@asynccontextmanager
async def open_session(demo: DemoRunner, theme: str) -> AsyncIterator[ScreenshotSession]:
    app = create_app([str(demo.root)], theme=theme)
    async with app.context.deck, app.run_test(size=(COLUMN_COUNT, ROW_COUNT)) as pilot:
        session = ScreenshotSession(app, pilot)
        await session.wait_until(lambda: app.context.snapshot.progress is None)
        yield session


async def capture_permission_request(demo: DemoRunner) -> None:
    async with open_session(demo, "dark") as session:
        await session.save_screenshot("inbox", "ALLOW", "PERMIT", "GO · 16", row_count=24)
        await session.pilot.press("5")
        await session.wait_for_text("Transcript")
        await session.pilot.press("g")
        await session.save_screenshot("agents", "Submitted Mission", row_count=26)


async def capture_submissions(demo: DemoRunner) -> None:
    async with open_session(demo, "dark") as session:
        await session.open_location(
            Location("folder", str(demo.root / ".acp/export-retention")), "live"
        )
        await session.pilot.press(*["left"] * 8)
        await session.save_screenshot("stepping", "past")

        await session.open_location(Location("receipt", "replay-check"), "Lineage")
        await session.save_screenshot("lineage", "digest mismatch")

        await session.open_location(Location("mission", demo.mission_ids["exports"]), "Overview")
        await session.save_screenshot("mission", "Needs you", row_count=34)


async def capture_review(demo: DemoRunner, name: str, theme: str) -> None:
    async with open_session(demo, theme) as session:
        await session.open_location(Location("review", demo.mission_ids["discounts"]), "GO")
        await session.save_screenshot(name, "line changed since", row_count=28)


def request_line_change(demo: DemoRunner) -> None:
    result = review(demo.workspace, demo.mission_ids["discounts"])
    comment = parse_comment_argument(COMMENT, list_review_files(result).files)
    feedback = format_feedback("", [comment])
    request_changes(demo.owner, result.view.mission.id, result.revision, feedback)


def main() -> None:
    os.environ.pop("NO_COLOR", None)
    with tempfile.TemporaryDirectory() as temp_directory:
        # Paths are then shown as ~/code/shop.
        os.environ["HOME"] = os.path.realpath(temp_directory)
        with start_demo(Path.home() / "code/shop", step_seconds=0) as demo:
            demo.run_until(demo.has_permission_request, grants_requests=False)
            asyncio.run(capture_permission_request(demo))
            demo.run_until(demo.is_idle)
            asyncio.run(capture_submissions(demo))
            request_line_change(demo)
            demo.run_until(demo.is_idle)
            asyncio.run(capture_review(demo, "review", "dark"))
            asyncio.run(capture_review(demo, "light", "light"))


if __name__ == "__main__":
    main()
