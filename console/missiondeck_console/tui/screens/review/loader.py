"""Computes diffs in threads: first the rows on screen, then their colours, then all line counts."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from missiondeck_console.presentation.diff_document import DiffDocument, SyntaxBlock
from missiondeck_console.presentation.diff_layout import CodeRow
from missiondeck_console.tui.screens.review.diff_pane import DiffPane
from missiondeck_console.tui.screens.review.row_painter import RowGeometry
from missiondeck_console.tui.screens.review.sections import FileSection
lazy from missiondeck_console.tui.widgets.syntax import highlight_source

_BATCH_SECONDS = 0.1
# A busy thread competes for the GIL, so background work waits until a frame has been written.
_FRAME_DELAY_SECONDS = 0.03


class DiffLoader:
    """Keeps the visible sections of `pane` current. `on_counts` runs when line counts change."""

    def __init__(self, pane: DiffPane, on_counts: Callable[[], None]) -> None:
        self._pane, self._on_counts = pane, on_counts
        self._uncounted_sections: list[FileSection] = []
        self._running_jobs: set[Callable[[], Coroutine[Any, Any, None]]] = set()

    def count_lines(self, sections: Sequence[FileSection]) -> None:
        self._uncounted_sections = list(reversed(sections))
        self._start_job(self._count_remaining_lines)

    def load_visible_rows(self) -> None:
        if self._find_outdated_section():
            self._start_job(self._build_visible_sections)
        elif any(self._iter_missing_blocks()):
            self._start_job(self._highlight_visible_rows)

    def _start_job(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run_job() -> None:
            try:
                await job()
            finally:
                self._running_jobs.discard(job)

        if job not in self._running_jobs:
            self._running_jobs.add(job)
            self._pane.context.tasks.spawn_task(run_job())

    def _find_outdated_section(self) -> FileSection | None:
        """Prefer the cursor's section and those below it. One more is loaded in advance."""
        pane = self._pane
        cursor_index = pane.cursor.section_index
        indexes = [position.section_index for position in pane.visible_positions] or [cursor_index]
        candidates = [
            *pane.sections[cursor_index : indexes[-1] + 2],
            *pane.sections[indexes[0] : cursor_index],
        ]
        return next(
            (item for item in candidates if isinstance(item, FileSection) and item.is_outdated),
            None,
        )

    async def _build_visible_sections(self) -> None:
        while section := self._find_outdated_section():
            generation = section.generation
            content = await asyncio.to_thread(section.build_content)
            section.content_generation = generation
            self._pane.set_content(section, content)
        self._on_counts()

    def _iter_missing_blocks(self) -> Iterator[tuple[FileSection, DiffDocument, SyntaxBlock]]:
        sections = self._pane.sections
        for section_index, row_index, _ in self._pane.visible_positions:
            section = sections[section_index]
            rows, document = section.content.rows, section.content.document
            row = rows[row_index] if row_index < len(rows) else None
            if not (isinstance(section, FileSection) and isinstance(row, CodeRow) and document):
                continue
            geometry = RowGeometry(section.content, document, self._pane.row_width)
            for side, index in geometry.list_cells(row):
                if index is not None and (block := document.find_missing_block(side, index)):
                    yield section, document, block

    async def _highlight_visible_rows(self) -> None:
        await asyncio.sleep(_FRAME_DELAY_SECONDS)
        while missing := next(self._iter_missing_blocks(), None):
            await asyncio.to_thread(_highlight_block, *missing)
            self._pane.repaint_frame()

    async def _count_remaining_lines(self) -> None:
        while self._uncounted_sections:
            await asyncio.sleep(_FRAME_DELAY_SECONDS)
            if self._build_visible_sections not in self._running_jobs:
                await asyncio.to_thread(_count_batch, self._uncounted_sections)
                self._on_counts()


def _highlight_block(section: FileSection, document: DiffDocument, block: SyntaxBlock) -> None:
    file_name = section.file.change.path.rpartition("/")[2]
    document.set_syntax_lines(
        block, highlight_source(document.get_block_source(block), filename=file_name)
    )


def _count_batch(sections: list[FileSection]) -> None:
    deadline = time.monotonic() + _BATCH_SECONDS
    while sections and time.monotonic() < deadline:
        sections.pop().count_lines()
