"""Format a Mission's header, work graph and details."""

from collections.abc import Iterator, Sequence

from missiondeck.common import timestamps
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.planned_work import list_planned_work
from missiondeck.missions.domain.records import Membership
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation import mission_labels, mission_questions, mission_work
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_age,
    make_cell,
    make_field,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.presentation.review_terms import format_mission_terms

_MIN_NAME_WIDTH = 11
_PRESENCE_LABELS = {
    "online": ("● online", "ok"),
    "busy": ("● busy", "accent"),
    "away": ("○ away", "muted"),
    "draining": ("○ draining", "muted"),
    "offline": ("○ offline", "muted"),
}


def format_header(context: MissionContext) -> list[Line]:
    """Return the title, state, progress and approval status."""
    view, mission = context.view, context.mission
    verified_count, planned_count = WorkGraph(list_planned_work(view.work_items)).progress
    progress = make_line(
        mission_labels.format_gauge(verified_count, planned_count),
        f" {verified_count}/{planned_count} verified",
    )
    details = [
        mission_labels.format_mission_state(view),
        (f"rev {mission.revision}", "muted"),
        progress if planned_count else (_describe_unplanned_work(context), "muted"),
        ("" if context.workspace else "SDK deployment", "info"),
    ]
    return [
        make_line((mission.title, "strong"), right=(ids.shorten_id(mission.id), "muted")),
        join_parts(details),
        *mission_labels.format_approval_status(view, is_external=context.workspace is None),
    ]


def _describe_unplanned_work(context: MissionContext) -> str:
    branch = context.mission.git and context.mission.git.branch
    return f"follows {branch.removeprefix('refs/heads/')}" if branch else "nothing planned"


def format_mission(
    context: MissionContext, links: Sequence[Line] = (), review_lines: Sequence[Line] = ()
) -> list[Line]:
    """Return all sections. `review_lines`, if given, replace the attention section."""
    attention_lines = review_lines or mission_labels.format_section(
        "Needs you", format_attention_items(context)
    )
    return [
        *format_header(context),
        *mission_questions.format_open_questions(context.view.questions),
        *attention_lines,
        *format_work_graph(context),
        *mission_questions.format_answered_questions(context.view.questions),
        *format_details(context, links),
    ]


def format_attention_items(context: MissionContext) -> list[Line]:
    lines = []
    for item in list_attention_items(context.view, context.now):
        if item.kind != "forged":
            glyph = ("▸ ", "ok bold") if item.kind == "approve" else ("! ", "warn bold")
            kind = "review" if item.kind == "approve" else "mission"
            line = make_line(
                glyph,
                item.reason,
                right=make_age(timestamps.to_unix_seconds(item.since)),
                wrap_indent=2,
            )
            lines.append(make_link(line, Location(kind, context.mission.id, item.work_id)))
    return lines


def format_work_graph(context: MissionContext) -> list[Line]:
    graph_lines = [
        make_link(row.line, Location("mission", context.mission.id, row.item.id))._replace(
            wrap_indent=4
        )
        for row in mission_work.build_graph_rows(context)
    ]
    path = mission_work.format_critical_path(WorkGraph(context.view.work_items))
    return mission_labels.format_section("Work", [*graph_lines, *format_proposals(context), *path])


def format_proposals(context: MissionContext) -> list[Line]:
    return [
        make_line(
            ("+ ", "info"),
            (f"{ids.shorten_id(proposal.proposer_id)} proposes ", "muted"),
            proposal.contract.goal,
            wrap_indent=2,
        )
        for proposal in context.view.proposals
    ]


def format_details(context: MissionContext, links: Sequence[Line] = ()) -> list[Line]:
    mission = context.mission
    criteria = [
        make_line(("· ", "muted"), criterion.description, wrap_indent=2)
        for criterion in mission.criteria
    ]
    budget = mission_labels.format_budget(
        mission.ledger.limits, mission.ledger.used, mission.currency
    )
    current_members = [
        member
        for member in context.view.members
        if member.state != "ended" and member.actor.id != ids.CHECK_RUNNER_ID
    ]
    width = max(
        [_MIN_NAME_WIDTH, *(len(ids.shorten_id(member.actor.id)) for member in current_members)]
    )
    members = [_format_member(context, member, width) for member in current_members]
    return [
        *_format_outcome_sections(context),
        *mission_labels.format_objective(mission.title, mission.objective),
        *mission_labels.format_section("Definition of done", criteria),
        *mission_labels.format_section("Budget", budget),
        *mission_labels.format_section("Members", members),
        *mission_labels.format_section("Links", [*format_links(context), *links]),
        *mission_labels.format_section("Terms", list(_format_terms(context))),
    ]


def _format_outcome_sections(context: MissionContext) -> Iterator[Line]:
    mission = context.mission
    if mission.end_reason:
        yield from mission_labels.format_section(
            f"Why it is {mission.state}", mission_labels.format_quote(mission.end_reason)
        )
    if mission.state == "active" and (request := mission.change_request):
        revision_note = f"rev {request.submission.revision}"
        yield from mission_labels.format_section(
            "Changes requested", mission_labels.format_quote(request.feedback), revision_note
        )


def _format_member(context: MissionContext, member: Membership, width: int) -> Line:
    lease, name = context.mission.coordinator, ids.shorten_id(member.actor.id)
    roles = ", ".join(member.roles).replace("mission_", "")
    is_coordinator = context.mission.is_live and member.actor.id == lease.agent_id
    details = [
        roles,
        _PRESENCE_LABELS.get(context.presence.get(member.actor.id, ""), ""),
        ("provisional" if member.state == "provisional" else "", "muted"),
        make_line(("lease ", "muted"), mission_labels.format_expiry(lease.expires_at, context.now))
        if is_coordinator
        else BLANK_LINE,
    ]
    return make_line(
        make_cell(name, width, "accent"), " ", join_parts(details), wrap_indent=width + 1
    )


def format_links(context: MissionContext) -> Iterator[Line]:
    mission = context.mission
    if mission.parent_id:
        yield make_field("parent", mission_work.format_mission_link(context, mission.parent_id))
    if mission.follow_up_of:
        yield make_field("follows", mission_work.format_mission_link(context, mission.follow_up_of))
    for child in context.children:
        yield make_field("child", mission_work.format_mission_link(context, child.mission.id))
    folders = [mission.change_source, *(item.change_source for item in context.view.work_items)]
    for folder in dict.fromkeys(filter(None, folders)):
        yield make_field("folder", mission_work.format_folder_link(context, folder))


def _format_terms(context: MissionContext) -> Iterator[Line]:
    mission = context.mission
    yield from mission_labels.format_deadline(
        mission.deadline, context.now, is_live=mission.is_live
    )
    yield from format_mission_terms(mission)
    yield make_field(
        "created", mission_labels.format_local_time(mission.created_at, "%d %b %Y %H:%M")
    )
    yield make_field("Group", (mission.group_id, "muted"))
    yield make_field("goal hash", (mission.goal_hash, "muted"))
    yield make_field("source", (context.source.name, "muted"))
    if context.source.is_event_file:
        registry = context.source.registry_path
        verified_label = (f"verified against {registry}", "ok")
        yield make_field(
            "signatures", verified_label if registry else ("not checked; see --registry", "warn")
        )
