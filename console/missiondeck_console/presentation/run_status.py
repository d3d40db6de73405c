"""Format a supervised run: its row, its details and its permission requests."""

import time

from missiondeck.missions.protocol import ids
from missiondeck.runs.records import PendingPermission, Run
from missiondeck.text import format_duration, format_excerpt
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_cell,
    make_field,
    make_heading,
    make_line,
    make_link,
    make_log_lines,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path

_STATE_LABELS = {
    "starting": ("starting", "accent"),
    "running": ("running", "accent"),
    "checking": ("checking", "accent"),
    "permission": ("ALLOW", "warn bold"),
    "asking": ("DECIDE", "warn bold"),
    "submitted": ("submitted", "ok"),
    "failed": ("FAULT", "bad bold"),
    "interrupted": ("FAULT", "bad bold"),
}
_PLAN_GLYPHS = {"completed": ("✓ ", "ok"), "in_progress": ("◑ ", "accent")}
_LABEL_WIDTH = 10
_COMPACT_TITLE_WIDTH = 24


def format_run_row(run: Run, *, is_compact: bool = False) -> list[Line]:
    """Return two lines, or one if `is_compact`."""
    label, style = _STATE_LABELS.get(run.state, (run.state, "muted"))
    title, title_style = run.title, "muted" if run.state == "finished" else "strong"
    if run.role == "worker":
        title = f"╰ {ids.shorten_id(run.work_id) if run.work_id else run.identity}"
    state, elapsed = make_cell(label, _LABEL_WIDTH, style), _format_elapsed(run)
    activity = join_parts(
        [(run.agent, "code"), _format_sandbox_warning(run), _format_activity(run)]
    )
    tokens, cost = _format_usage(run)
    if is_compact:
        known_cost = "" if run.usage.cost_usd is None else cost
        cell = make_cell(title, _COMPACT_TITLE_WIDTH, title_style)
        return [make_line(state, cell, " ", activity, right=_format_figures(known_cost, elapsed))]
    completed_count = sum(status == "completed" for _, status in run.plan)
    plan = f"plan {completed_count}/{len(run.plan)}" if run.plan else ""
    return [
        make_line(state, (title, title_style), right=_format_figures(plan, elapsed)),
        make_line(" " * _LABEL_WIDTH, activity, right=_format_figures(tokens, cost)),
    ]


def format_run_details(run: Run) -> list[Line]:
    """Return everything about `run` but its transcript. What needs the owner is first."""
    lines = [make_line((run.title, "strong"), right=(run.id, "muted"))]
    if fault := run.fault:
        lines += [BLANK_LINE, make_heading("Fault"), *make_log_lines(fault.cause, "bad")]
        lines += make_log_lines(fault.next_step)
    for request in run.permission_requests:
        lines += [BLANK_LINE, make_heading(f"{run.agent} asks"), *format_request(request)]
    if run.plan:
        lines += [BLANK_LINE, make_heading("Plan")]
        lines += (
            make_line(_PLAN_GLYPHS.get(status, ("○ ", "muted")), text, wrap_indent=2)
            for text, status in run.plan
        )
    mission = make_link(
        (ids.shorten_id(run.mission_id), "link"), Location("mission", run.mission_id)
    )
    usage = (*_format_usage(run), _format_elapsed(run))
    fields = {
        "state": join_parts([run.state, run.activity]),
        "agent": join_parts([run.agent, run.role, (run.identity, "muted")]),
        "usage": join_parts(usage),
        "sandbox": join_parts(
            [
                (run.sandbox or "", "" if run.is_sandboxed else "warn"),
                ("every request is allowed" if run.allows_all else "", "warn"),
            ]
        ),
        "Mission": mission,
        "worktree": make_line((shorten_path(run.worktree) if run.worktree else "", "code")),
    }
    return [
        *lines,
        BLANK_LINE,
        *(make_field(label, value) for label, value in fields.items() if value.spans),
    ]


def format_request(request: PendingPermission) -> list[Line]:
    """Return all of `request`. The bar marks its own line breaks, as opposed to wrapped rows."""
    has_title = request.title.strip("`") != request.detail
    title = make_log_lines(request.title, "muted") if has_title else []
    lines = [make_line(("▏ ", "rule"), line, wrap_indent=2) for line in title]
    for text in request.detail.removesuffix("\n").split("\n"):
        style = {"+": "added", "-": "removed"}.get(text[:1], "") if request.kind == "edit" else ""
        first, *continuations = make_log_lines(text, style or "code")
        lines.append(make_line(("▌ ", "accent"), first, wrap_indent=2))
        lines += (make_line("  ", line, wrap_indent=2) for line in continuations)
    return lines


def _format_activity(run: Run) -> tuple[str, str]:
    if run.fault:
        return format_excerpt(run.fault.cause, 200), "bad"
    if run.permission_requests:
        return format_excerpt(run.permission_requests[0].title, 200), "warn"
    current_step = next((text for text, status in run.plan if status == "in_progress"), "")
    return format_excerpt(run.activity or (current_step if run.is_active else ""), 200), "muted"


def _format_sandbox_warning(run: Run) -> tuple[str, str]:
    return "unsandboxed" if run.sandbox == "unsandboxed" else "", "warn"


def _format_elapsed(run: Run) -> str:
    return format_duration(run.get_elapsed_seconds(time.time()))


def _format_figures(*texts: str) -> tuple[str, str]:
    return f"{' · '.join(filter(None, texts))} ", "muted"


def _format_usage(run: Run) -> tuple[str, str]:
    """Return the tokens, which some agents report only after a turn, and the cost."""
    count, cost_usd = run.usage.token_count, run.usage.cost_usd
    tokens = f"{count:,} tokens" if count else ""
    if count >= 10_000:
        tokens = f"{count / 1e6:.1f}M tokens" if count >= 1e6 else f"{count // 1000}k tokens"
    if cost_usd is None:
        return tokens, "cost unknown"
    return tokens, "<$0.01" if 0 < cost_usd < 0.01 else f"${cost_usd:,.2f}"
