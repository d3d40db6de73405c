"""Adopt a git branch as a Mission."""

import asyncio
from collections.abc import Sequence

from missiondeck.bridge.git.branches import (
    build_branch_brief,
    create_branch_mission,
    list_unmerged_branches,
    require_adoptable_branch,
)
from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck_console.presentation.lines import make_age, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.review_terms import format_brief
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    open_or_create_workspace,
)
from missiondeck_console.tui.screens.missions.terms_form import (
    CHECKS_FIELD,
    ProposedTerms,
    prompt_and_sign_terms,
    split_lines,
)
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormField, FormValues


async def adopt_branch(signing_context: SigningContext) -> None:
    context = signing_context.context
    root = context.deck.roots[0]
    if not (branches := await asyncio.to_thread(list_unmerged_branches, root)):
        raise MissiondeckError(f"No branch in {root} has unmerged commits. Commit on a branch.")
    options = [
        (
            make_line(
                (branch.name, "code"), "  ", branch.subject, right=make_age(branch.committed_at)
            ),
            branch.name,
        )
        for branch in branches
    ]
    if (name := await choose_option(context, "Adopt which branch?", options)) is None:
        return
    if workspace := await open_or_create_workspace(signing_context, root):
        with workspace:
            mission_id = await _sign_adoption(signing_context, workspace, name)
        if mission_id:  # The console's `BridgeFollower` runs the checks, and submits it.
            context.navigator.open_location(Location("mission", mission_id))


async def _sign_adoption(
    signing_context: SigningContext, workspace: Workspace, name: str
) -> str | None:
    def build_terms(values: FormValues) -> ProposedTerms[str]:
        adoptable = require_adoptable_branch(workspace, name, values["base"] or None)
        brief = build_branch_brief(adoptable, split_lines(values["checks"]))
        return ProposedTerms(format_brief(brief), lambda owner: create_branch_mission(owner, brief))

    fields: Sequence[FormField] = [
        CHECKS_FIELD,
        FormField("base", "Base", hint="where it left its target branch", required=False),
    ]
    body = [make_line("Its changes become one commit, which you review, approve and merge.")]
    return await prompt_and_sign_terms(
        signing_context,
        workspace,
        CommandKind.CREATE_MISSION,
        (f"Adopt {name}", "adopt"),
        body,
        fields,
        build_terms,
    )
