"""The form that signs an extension of a deadline or a budget."""

from missiondeck.common.timestamps import NEVER
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.extension import extend_limits, parse_extension
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.presentation.mission_limits import format_limits
from missiondeck_console.tui.screens.missions.commands import get_writable_workspace
from missiondeck_console.tui.screens.missions.signing import SigningContext, WorkspaceSigningForm
from missiondeck_console.tui.widgets.form import FormField, FormValues

_BUDGET_FIELD = FormField("budget", "Add budget", hint="$5, 500k tokens or 2h", required=False)
_DEADLINE_FIELD = FormField(
    "deadline", "Deadline", hint="+2h, 2030-01-31T17:00Z or none", required=False
)


async def prompt_extension(
    signing_context: SigningContext, mission_context: MissionContext, work_id: str | None
) -> None:
    """Extend the unresolved WorkItem `work_id`, or else whatever has reached a limit."""
    workspace = get_writable_workspace(signing_context, mission_context)
    target = _select_target(mission_context, work_id)
    fields = []
    if target.ledger.limits or mission_context.mission.ledger.limits:
        fields.append(_BUDGET_FIELD)
    if target.deadline != NEVER:
        is_overdue = target.deadline <= mission_context.now
        fields.insert(0 if is_overdue else len(fields), _DEADLINE_FIELD)
    if not fields:
        raise MissiondeckError(f"{mission_context.mission.title} has no deadline or budget.")

    def send_command(owner: Owner, values: FormValues) -> list[str]:
        budget = values.get(_BUDGET_FIELD.name, "").strip()
        extension = parse_extension(
            target,
            workspace.now(),
            deadline=values.get(_DEADLINE_FIELD.name, "").strip(),
            budget=[budget] if budget else [],
        )
        return extend_limits(owner, extension)

    form = WorkspaceSigningForm(signing_context, workspace, CommandKind.EXTEND_LIMITS, send_command)
    body = format_limits(mission_context, target)
    if await form.show_form("Extend the limits", "sign", body, fields):
        signing_context.context.notifier.show_message("; ".join(form.result or ()))


def _select_target(context: MissionContext, work_id: str | None) -> Mission | WorkItem:
    items = {
        item.id: item for item in context.view.work_items if item.state in UNRESOLVED_WORK_STATES
    }
    if work_id:
        return items.get(work_id, context.mission)
    conditions = list_attention_items(context.view, context.now)
    # Extending a WorkItem also extends its Mission, so a WorkItem takes precedence.
    at_limit = (
        items[condition.work_id]
        for condition in conditions
        if condition.kind in ("budget", "overdue") and condition.work_id in items
    )
    return next(at_limit, context.mission)
