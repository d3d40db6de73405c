"""Verifying a target branch from the console, as `missiondeck verify --range` does in CI."""

import asyncio
from collections.abc import Callable

from missiondeck.missions.interfaces import MissionSource
from missiondeck.review.landings import verify_range
from missiondeck.review.merge import load_approved_commit
from missiondeck_console.presentation.landings import format_range_verification
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.presentation.review_commands import format_commit_range
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.dialog import TextDialog


async def show_merge_verification(
    context: ConsoleContext, get_source: Callable[[str], MissionSource], mission_id: str
) -> None:
    """Verify every commit of the Mission's target branch since the Mission's base."""

    def verify_branch() -> list[Line]:
        workspace = get_source(mission_id).workspace
        assert workspace  # Only a workspace has a merge state.
        commit_range = format_commit_range(*load_approved_commit(workspace, mission_id))
        result = verify_range(workspace.worktree_root, commit_range, workspace.owner_keys)
        command = f"missiondeck verify --range {commit_range} --owner-key owner.pub"
        return [
            make_line(("$ ", "muted"), (command, "code"), wrap_indent=2),
            *format_range_verification(result),
            BLANK_LINE,
            make_line(("This needs only a clone, its tags and your public key.", "muted")),
        ]

    lines = await asyncio.to_thread(verify_branch)
    await context.dialogs.show_dialog(TextDialog("Verify the merge", lines))
