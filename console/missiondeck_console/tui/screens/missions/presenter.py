"""The preview and actions of a Mission, for every view that can select one."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import InboxRow, MissionRow
from missiondeck_console.presentation.lines import Line, make_field, make_line, make_link
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.shared_actions import COPY
from missiondeck_console.tui.view import LinkPresenter
lazy from missiondeck.missions.interfaces import MissionSource
lazy from missiondeck.missions.owner import OwnerKeyCache
lazy from missiondeck.receipts.index import ReceiptIndex
lazy from missiondeck.review.marks import SessionMarks
lazy from missiondeck.review.poll import Review
lazy from missiondeck.review.session import ReviewSession
lazy from missiondeck_console.presentation.git_status import format_merge_state
lazy from missiondeck_console.presentation.mission_context import MissionContext
lazy from missiondeck_console.presentation.mission_limits import has_limits
lazy from missiondeck_console.presentation.mission_overview import format_mission
lazy from missiondeck_console.presentation.review_list import render_preview
lazy from missiondeck_console.tui.screens.missions import (
    answers,
    commands,
    creation,
    extension,
    merge_verification,
    merging,
)
lazy from missiondeck_console.tui.screens.missions.merge_tracker import MergeTracker
lazy from missiondeck_console.tui.screens.receipts.labels import render_trust_counts

REVIEW = Action("mission.review", "review", "r", "Review what was submitted")
GO_TO_RECEIPTS = Action(
    "mission.receipts", "receipts", "t", "Go to the Mission's receipts", in_footer=False
)
GRANT_EXECUTION = Action(
    "mission.grant", "permit", "E", "Approve a WorkItem's execution", is_write=True
)
ANSWER = Action(
    "mission.answer", "answer", "Q", "Answer a question or blocked WorkItem", is_write=True
)
EXTEND = Action(
    "mission.extend", "extend", "B", "Extend the deadline or raise the budget", is_write=True
)
POST_DIRECTIVE = Action("mission.say", "directive", "D", "Post a directive", is_write=True)
FOLLOW_UP = Action("mission.follow-up", "follow up", "F", "Create a follow-up", is_write=True)
REPLACE_COORDINATOR = Action(
    "mission.coordinator",
    "Coordinator",
    "C",
    "Replace the Coordinator",
    is_write=True,
    in_footer=False,
)
CANCEL_MISSION = Action(
    "mission.cancel", "cancel", "X", "Cancel the Mission", is_write=True, in_footer=False
)
MERGE = Action("mission.merge", "merge", "M", "Merge the approved commit", is_write=True)
VERIFY_MERGE = Action("mission.verify", "verify", "V", "Verify its target branch, as CI would")
SQUASH = Action(
    "mission.squash", "squash", "", "Merge without a merge commit", is_write=True, in_footer=False
)
ADOPT = Action("mission.adopt", "adopt", "a", "Adopt this folder as a Mission", is_write=True)
GO_TO_MISSION = Action("folder.mission", "Mission", "m", "Go to its Mission")

_MAX_PREVIEW_AGE_SECONDS = 30


class MissionPresenter(LinkPresenter):
    _last_context: MissionContext | None = None
    _previewed_review: tuple[Review, object, float] | None = None
    _review_preview_cache: tuple[object, list[Line]] = (None, [])

    @cached_property
    def keyring(self) -> OwnerKeyCache:
        return OwnerKeyCache()

    @cached_property
    def session_marks(self) -> SessionMarks:
        return SessionMarks()

    @cached_property
    def merges(self) -> MergeTracker:
        return MergeTracker()

    def find_row(self, mission_id: str) -> MissionRow | None:
        return next((row for row in self.context.snapshot.missions if row.id == mission_id), None)

    def get_source(self, mission_id: str) -> MissionSource:
        """Return the source of `mission_id`. This may block, so call it in a thread."""
        if (row := self.find_row(mission_id)) is None:
            raise MissiondeckError(
                f"No watched source has the Mission {mission_id}. See the inbox."
            )
        return self.context.deck.get_source(row.source)

    def format_offline_notice(self, mission_id: str) -> list[Line]:
        row = self.find_row(mission_id)
        if row is None or row.offline_since is None:
            return []
        since = time.strftime("%H:%M", time.localtime(row.offline_since))
        notice = f"Offline since {since}. This is the last known state; nothing can be signed."
        return [make_line(("! ", "warn bold"), (notice, "warn"), wrap_indent=2)]

    async def load_context(self, mission_id: str) -> MissionContext:
        """Read `mission_id`, or return the last read state while its store is offline."""
        last_context = self._last_context
        if (
            last_context
            and last_context.mission.id == mission_id
            and self.format_offline_notice(mission_id)
        ):
            return last_context

        def read_mission() -> MissionContext:
            return MissionContext.from_source(self.get_source(mission_id), mission_id)

        self._last_context = mission_context = await asyncio.to_thread(read_mission)
        self.context.refresh_hints()
        return mission_context

    async def load_preview(self, target: str) -> Sequence[Line]:
        mission_context = await self.load_context(target)
        offline_notice = self.format_offline_notice(target)

        merge_lines = [] if offline_notice else await self._load_merge_lines(mission_context)

        def format_preview() -> list[Line]:
            is_submitted = (
                mission_context.mission.state == "awaiting_approval" and not offline_notice
            )
            is_scanned = self.context.snapshot.progress is None
            review_lines = (
                self._get_review_preview(mission_context) if is_submitted and is_scanned else []
            )
            return [
                *offline_notice,
                *format_mission(
                    mission_context, self.format_receipt_link(target), review_lines or merge_lines
                ),
            ]

        return await asyncio.to_thread(format_preview)

    async def _load_merge_lines(self, mission_context: MissionContext) -> list[Line]:
        mission, workspace = mission_context.mission, mission_context.workspace
        if not (workspace and mission.git and mission_context.view.approval_status == "verified"):
            return []
        if (is_merged := await self.merges.load_merge_state(workspace, mission)) is None:
            return []
        self.context.refresh_hints()
        key = "" if self.context.read_only else self.context.keymap.format_keys(MERGE)
        return format_merge_state(mission, is_merged, key)

    def get_merge_actions(self, mission_id: str) -> Iterator[BoundAction]:
        is_merged = self.merges.get_merge_state(mission_id)
        if is_merged:
            yield VERIFY_MERGE(
                lambda: merge_verification.show_merge_verification(
                    self.context, self.get_source, mission_id
                )
            )
        elif is_merged is None:
            is_merged = not any(
                row.kind == "merge" and row.link == ("mission", mission_id)
                for row in self.context.snapshot.inbox
            )
        if not is_merged:
            yield MERGE(
                lambda: merging.merge_mission(self, self.merges, self.get_source, mission_id)
            )
            yield SQUASH(
                lambda: merging.merge_mission(
                    self, self.merges, self.get_source, mission_id, is_squash=True
                )
            )

    def get_review_version(self, mission_id: str) -> object:
        """Return a cheap value that changes whenever the review's verdict may have changed."""
        snapshot = self.context.snapshot
        tree_rows = [
            row
            for row in snapshot.missions
            if row.id.startswith(mission_id) or row.parent_id == mission_id
        ]
        paths = {path for row in tree_rows for path in row.folders}
        goal_hashes = [
            row.goal_hash for row in tree_rows if row.goal_hash and any(snapshot.receipts)
        ]
        return (
            # A new Message changes only these two fields, and cannot change the verdict.
            [row._replace(event_count=0, updated_at=0) for row in tree_rows],
            [row for row in snapshot.folders if row.path in paths],
            [
                (row.key, row.verdict == "no_go")
                for row in snapshot.inbox
                if row.link == ("mission", mission_id)
            ],
            self._list_question_keys(mission_id),
            [(row.key, row.version) for row in snapshot.inbox if row.goal_hash in goal_hashes],
            [self._get_receipts_version(goal_hash) for goal_hash in goal_hashes],
            snapshot.progress is None,
        )

    def _get_receipts_version(self, goal_hash: str) -> object:
        index = self.context.deck.receipt_index
        return index.problems(goal_hash), index.count_goal_receipts(goal_hash)

    def get_live_receipt_index(self, mission_id: str) -> ReceiptIndex | None:
        """Return the Deck's receipt index if it covers the whole workspace of `mission_id`."""
        row, deck = self.find_row(mission_id), self.context.deck
        is_watched = row and any(Path(row.source).is_relative_to(root) for root in deck.roots)
        return deck.receipt_index if is_watched and self.context.snapshot.progress is None else None

    def _get_review_preview(self, mission_context: MissionContext) -> list[Line]:
        mission_id = mission_context.mission.id
        if (version := self.get_review_version(mission_id)) != self._review_preview_cache[0]:
            session = ReviewSession.open(
                mission_context.source,
                mission_id,
                self.get_live_receipt_index(mission_id),
                session_marks=self.session_marks,
            )
            self._review_preview_cache = version, render_preview(session)
            self._previewed_review = session.review, version, time.monotonic()
        return self._review_preview_cache[1]

    def take_previewed_review(self, mission_id: str, version: object) -> Review | None:
        """Return the preview's poll if it is recent, which spares the review screen its first."""
        previewed, self._previewed_review = self._previewed_review, None
        if previewed is None:
            return None
        review, previewed_version, polled_at = previewed
        is_recent = time.monotonic() - polled_at < _MAX_PREVIEW_AGE_SECONDS
        is_current = (review.view.mission.id, previewed_version) == (mission_id, version)
        return review if is_recent and is_current else None

    def format_receipt_link(self, mission_id: str) -> list[Line]:
        row = self.find_row(mission_id)
        if not (row and row.goal_hash and any(self.context.snapshot.receipts)):
            return []
        counts = render_trust_counts(
            self.context.deck.receipt_index.count_goal_receipts(row.goal_hash)
        )
        link = make_link(
            make_line(("under its goal", "link"), "  ", counts), Location("receipts", row.goal_hash)
        )
        return [make_field("receipts", link)] if counts.spans else []

    def get_open_target(self, location: Location, row: InboxRow) -> tuple[str, Location]:
        if row.kind == "approve":
            return "review", Location("review", location.target)
        mission = self.find_row(location.target)
        work_ids = mission.work_items if mission else ()
        return "open", location._replace(part=next(filter(row.key.endswith, work_ids), None))

    def get_row_actions(self, target: str, row: InboxRow) -> Iterable[BoundAction]:
        return self.get_actions(target, row.work_id, row.key)

    def get_actions(
        self, target: str, work_id: str | None = None, row_key: str | None = None
    ) -> Iterable[BoundAction]:
        yield from self.get_answer_actions(target, row_key=row_key)
        yield from self.get_merge_actions(target)
        mission_context = self._last_context
        if mission_context and mission_context.mission.id == target:
            if mission_context.mission.submission or mission_context.view.approval_status:
                yield REVIEW(
                    partial(self.context.navigator.open_location, Location("review", target))
                )
            if mission_context.workspace:
                yield from self._get_owner_actions(mission_context, work_id)
        yield from self.get_receipt_actions(target)
        yield COPY(partial(self.context.clipboard.copy_text, target))

    async def load_actions(self, target: str) -> None:
        if not (self._last_context and self._last_context.mission.id == target):
            await self.load_context(target)

    def get_answer_actions(
        self,
        mission_id: str,
        on_answered: Callable[[], None] | None = None,
        row_key: str | None = None,
    ) -> Iterator[BoundAction]:
        """Yield the action that answers the inbox row `row_key`, or any of `mission_id`."""
        mission = self.find_row(mission_id)
        states = mission.work_items if mission else {}
        keys = [
            *self._list_question_keys(mission_id),
            *(
                row.key
                for row in self.context.snapshot.inbox
                if row.kind == "blocked" and states.get(row.work_id or "") == "blocked"
            ),
        ]
        if keys:
            selected_key = row_key if row_key in keys else None
            yield ANSWER(
                lambda: answers.answer_question(
                    self, self.get_source, mission_id, on_answered, selected_key
                )
            )

    def _list_question_keys(self, mission_id: str) -> list[str]:
        """Return the inbox keys of the open questions of `mission_id` and its descendants."""
        return [
            row.key
            for row in self.context.snapshot.inbox
            if row.kind == "needs_human" and row.key.startswith(f"mission:{mission_id}")
        ]

    def get_receipt_actions(self, mission_id: str) -> Iterator[BoundAction]:
        if (
            (row := self.find_row(mission_id))
            and row.goal_hash
            and any(self.context.snapshot.receipts)
        ):
            yield GO_TO_RECEIPTS(
                partial(self.context.navigator.open_location, Location("receipts", row.goal_hash))
            )

    def get_folder_actions(self, path: str) -> Iterator[BoundAction]:
        """Yield the Mission actions for the ACP folder at `path`."""
        rows = [row for row in self.context.snapshot.missions if path in row.folders]
        current_rows = [row for row in rows if row.state not in ("cancelled", "failed")]
        if rows:
            location = Location("mission", (current_rows or rows)[-1].id)
            yield GO_TO_MISSION(partial(self.context.navigator.open_location, location))
        if not current_rows:
            yield ADOPT(lambda: creation.adopt_folder(self, path))

    def _get_owner_actions(
        self, mission_context: MissionContext, work_id: str | None
    ) -> Iterator[BoundAction]:
        # The lambdas defer the lazy imports until an action runs.
        mission = mission_context.mission
        if mission_context.view.awaiting_execution:
            yield GRANT_EXECUTION(lambda: commands.grant_execution(self, mission_context, work_id))
        if mission.state == "active" and has_limits(mission_context.view):
            yield EXTEND(lambda: extension.prompt_extension(self, mission_context, work_id))
        if mission.is_live:
            yield POST_DIRECTIVE(lambda: commands.post_directive(self, mission_context, work_id))
            if not mission.change_source:
                yield REPLACE_COORDINATOR(
                    lambda: commands.replace_coordinator(self, mission_context)
                )
            yield CANCEL_MISSION(lambda: commands.cancel_mission(self, mission_context))
        elif mission.state == "approved" and not mission.parent_id:
            yield FOLLOW_UP(lambda: creation.create_follow_up(self, mission_context))
