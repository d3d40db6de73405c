"""Format the WorkItem dependency graph, and the details of one WorkItem."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.common.source_text import escape_text
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.planned_work import list_planned_work
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import ResourceGrant, Risk
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck_console.presentation import mission_labels
from missiondeck_console.presentation.lanes import compute_lane_layout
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
lazy from missiondeck.bridge.git.integration import is_generated_type
lazy from missiondeck.bridge.git.packages import find_manifest_artifact, read_manifest

# Beyond these limits the lanes are omitted, because they are slow to compute and hard to read.
_MAX_LANE_ITEMS = 300
_MAX_LANES_WIDTH = 15
_MAX_NAME_WIDTH = 22
_RISK_STYLES = {"external": "warn bold", "high_risk": "bad bold", "destructive": "bad bold"}


class WorkGraphRow(NamedTuple):
    item: WorkItem
    line: Line


def build_graph_rows(context: MissionContext) -> list[WorkGraphRow]:
    """Return one row per WorkItem in topological order, with lanes to its dependencies."""
    graph = WorkGraph(context.view.work_items)
    items, path = list_planned_work(graph.topological_order), graph.critical_path
    critical_ids = {item.id for item in path} if len(path) > 1 else set()
    name_width = min(_MAX_NAME_WIDTH, max((len(item.name) for item in items), default=0))
    rows = []
    for item, (left, right) in zip(items, _compute_lanes(items), strict=True):
        glyph, style = mission_labels.WORK_STATE_GLYPHS[item.state]
        line = make_line(
            (left, "muted"),
            (glyph, style),
            (f"{right} ", "muted"),
            make_cell(item.name, name_width, "strong" if item.id in critical_ids else ""),
            (" ◆ " if item.id in critical_ids else "   " if critical_ids else "  ", "accent"),
            make_cell(item.state, 10, style),
            _format_status_summary(context, graph, item),
        )
        rows.append(WorkGraphRow(item, line))
    return rows


def format_critical_path(graph: WorkGraph) -> list[Line]:
    names = [item.name for item in graph.critical_path]
    path = make_line(
        ("◆ ", "accent"), ("critical path  ", "muted"), " → ".join(names), wrap_indent=2
    )
    return [path] if len(names) > 1 else []


def format_work_item(context: MissionContext, item: WorkItem) -> list[Line]:
    glyph, style = mission_labels.WORK_STATE_GLYPHS[item.state]
    state = make_line(
        (f"{glyph} {item.state} ", style),
        make_age(timestamps.to_unix_seconds(item.state_changed_at)),
    )
    approval_notice = make_line(
        ("! ", "warn bold"), ("It cannot start until you approve its execution.", "warn")
    )
    artifacts = [
        make_line(ref.name, right=(mission_labels.format_size(ref.size), "muted"))
        for ref in item.artifacts
        if not is_generated_type(ref.media_type)
    ]
    return [
        make_line((item.name, "strong"), right=state),
        *mission_labels.format_quote(item.contract.goal),
        *([approval_notice] if item.id in context.view.awaiting_execution else []),
        BLANK_LINE,
        *_format_status_fields(context, item),
        *mission_labels.format_section("Contract", list(format_contract(context, item))),
        *mission_labels.format_section(
            "Evidence", list(map(mission_labels.format_evidence, context.view.list_evidence(item)))
        ),
        *mission_labels.format_section("Changes", _format_commit_changes(context, item)),
        *mission_labels.format_section("Artifacts", artifacts),
    ]


def _format_commit_changes(context: MissionContext, item: WorkItem) -> list[Line]:
    if not (context.workspace and (ref := find_manifest_artifact(item.artifacts))):
        return []
    changes = read_manifest(context.workspace.blobs, ref.hash).changes
    return [make_field(change.status, escape_text(change.path), width=10) for change in changes]


def format_contract(context: MissionContext, item: WorkItem) -> Iterator[Line]:
    contract = item.contract
    yield make_field("risk", format_risk(contract.side_effect_risk))
    yield from format_resource_grants("may use", contract.allowed_resources)
    if contract.constraints:
        yield make_field("constraints", json.dumps(contract.constraints, ensure_ascii=False))
    for index, criterion in enumerate(contract.acceptance_criteria):
        yield make_field("" if index else "accepted if", criterion.description)
    for index, content_hash in enumerate(contract.input_artifacts):
        yield make_field("" if index else "starts from", (content_hash, "code"))
    yield from mission_labels.format_deadline(
        item.deadline, context.now, is_live=item.state in UNFINISHED_WORK_STATES
    )
    limits = item.ledger.limits
    yield from mission_labels.format_budget(limits, item.ledger.used, context.mission.currency)


def format_risk(risk: Risk) -> tuple[str, str]:
    return risk.replace("_", " "), _RISK_STYLES.get(risk, "")


def format_execution_terms(context: MissionContext, item: WorkItem) -> list[Line]:
    """Return the terms that an execution approval for `item` signs."""
    epoch = (f"  ownership epoch {item.ownership_epoch}", "muted")
    return [
        make_field("Mission", context.mission.title),
        make_field("WorkItem", (item.name, "strong")),
        make_field("holder", (ids.shorten_id(item.holder or "no one"), "accent"), epoch),
        make_field("goal", item.contract.goal),
        *format_contract(context, item),
        make_field("attempts", f"at most {item.contract.retry_policy.max_attempts}"),
    ]


def format_resource_grants(label: str, grants: Iterable[ResourceGrant]) -> Iterator[Line]:
    for index, grant in enumerate(grants):
        terms = json.dumps(grant.constraints, ensure_ascii=False) if grant.constraints else ""
        value = join_parts([(grant.resource, "code"), ", ".join(grant.operations), terms], "  ")
        yield make_field("" if index else label, value)


def format_folder_link(context: MissionContext, folder: ChangeSourceRef) -> Line:
    if path := context.get_local_path(folder):
        return make_link((folder.path, "link"), Location("folder", path))
    return make_line(folder.path, ("  in another checkout", "muted"))


def format_mission_link(context: MissionContext, mission_id: str) -> Line:
    if (view := context.related_missions.get(mission_id)) is None:
        return make_line(ids.shorten_id(mission_id))
    title = make_link((view.mission.title, "link"), Location("mission", mission_id))
    return make_line(title, "  ", mission_labels.format_mission_state(view))


def _compute_lanes(items: list[WorkItem]) -> list[tuple[str, str]]:
    """Return the lane text to the left and right of each item's glyph, padded to one width."""
    if len(items) <= _MAX_LANE_ITEMS and any(item.depends_on for item in items):
        parents = {item.id: item.depends_on for item in items}
        rows = list(compute_lane_layout(list(parents), parents))
        width = max(len(row.left + row.right) for row in rows)
        if width <= _MAX_LANES_WIDTH:
            return [(row.left, row.right.ljust(width - len(row.left))) for row in rows]
    return [("", "")] * len(items)


def _format_status_summary(context: MissionContext, graph: WorkGraph, item: WorkItem) -> Line:
    """Return the holder of `item` and the main reason for its state."""
    holder = ids.shorten_id(item.holder or "")
    note = ("", "")
    if item.id in context.view.awaiting_execution:
        note = ("needs your approval", "warn")
    elif child := context.related_missions.get(item.child_id or ""):
        note = (f"↳ {child.mission.title}", "muted")
    elif item.state in ("blocked", "failed"):
        note = (item.reason or "", mission_labels.WORK_STATE_GLYPHS[item.state][1])
    elif item.state in ("queued", "active") and not item.has_live_holder(context.now):
        note = ("lease lapsed", "warn")
    elif blockers := graph.list_blockers(item):
        note = (f"waits for {', '.join(blocker.name for blocker in blockers)}", "muted")
    elif item.change_source:
        note = (item.change_source.path, "muted")
    return join_parts([(holder, "muted"), note])


def _format_status_fields(context: MissionContext, item: WorkItem) -> Iterator[Line]:
    if item.reason:
        yield make_field("reason", item.reason)
    if item.holder:
        yield make_field("holder", (ids.shorten_id(item.holder), "accent"))
    if item.state == "offered" and item.offer_expires_at:
        names = ", ".join(map(ids.shorten_id, item.candidates))
        yield make_field(
            "offered to",
            names,
            "  ",
            mission_labels.format_expiry(item.offer_expires_at, context.now),
        )
    if item.state in ("queued", "active"):
        if item.ownership_expires_at:
            epoch = (f" · epoch {item.ownership_epoch}", "muted")
            yield make_field(
                "ownership",
                mission_labels.format_expiry(item.ownership_expires_at, context.now),
                epoch,
            )
        if item.lease:
            yield make_field(
                "lease", mission_labels.format_expiry(item.lease.expires_at, context.now)
            )
    if item.checkpoint:
        yield make_field("checkpoint", item.checkpoint)
    for index, dependency in enumerate(WorkGraph(context.view.work_items).list_dependencies(item)):
        name = make_link(
            (dependency.name, "link"), Location("mission", context.mission.id, dependency.id)
        )
        state = (dependency.state, mission_labels.WORK_STATE_GLYPHS[dependency.state][1])
        yield make_field("" if index else "after", name, "  ", state)
    if item.supersedes:
        yield make_field("replaces", ids.shorten_id(item.supersedes))
    if item.child_id:
        yield make_field("child", format_mission_link(context, item.child_id))
    if item.change_source:
        yield make_field("folder", format_folder_link(context, item.change_source))
