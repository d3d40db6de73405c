"""Concurrency, queue and rate limits on an Agent's Commands.

They depend on other Groups and on this host's settings, so they are not rules of a handler: a
stored Command stays valid whatever the limits are later.
"""

import math
from functools import cached_property
lazy import logging

from missiondeck.common import timestamps
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import AgentRecord, Proposal, Record, WorkItem
from missiondeck.missions.errors import LimitReachedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from missiondeck.missions.storage.queries import Queries, format_placeholders
lazy from missiondeck.common.settings import LimitSettings, load_settings
lazy from missiondeck.missions.domain.context import CommandContext

_RATE_WINDOW_SECONDS = 60
_MESSAGE_EVENTS = (EventKind.MESSAGE_POSTED, EventKind.MESSAGE_CORRECTED, EventKind.QUESTION_RAISED)


class AdmissionControl:
    @cached_property
    def limits(self) -> LimitSettings:
        try:
            return load_settings().limits
        except MissiondeckError as error:  # The console reports it, and it must not stop agents.
            logging.getLogger(__name__).info("Using the default limits: %s", error)
            return LimitSettings()

    def admit_command(self, queries: Queries, context: CommandContext) -> None:
        """Raise `LimitReachedError` if the handled, but not yet stored, Command exceeds a limit."""
        if context.actor.type != "agent" or ids.is_system_agent(context.actor.id):
            return
        match context.command.kind:
            case CommandKind.START_WORK:
                _require_free_slot(queries, context)
            case CommandKind.ACCEPT_OFFER:
                _require_queue_capacity(queries, context, self.limits.queued_work_items)
            case CommandKind.PROPOSE_WORK:
                _require_proposal_capacity(queries, context, self.limits.open_proposals)
                limit = self.limits.proposals_per_minute
                _require_rate(queries, context, (EventKind.WORK_PROPOSED,), "proposals", limit)
            case CommandKind.POST_MESSAGE | CommandKind.CORRECT_MESSAGE | CommandKind.ASK_QUESTION:
                limit = self.limits.messages_per_minute
                _require_rate(queries, context, _MESSAGE_EVENTS, "messages", limit)


def list_runs_at_capacity(queries: Queries, agent: AgentRecord, now: str) -> list[WorkItem]:
    """Return the WorkItems that `agent` is running if they fill its slots, and otherwise none."""
    if ids.is_system_agent(agent.id):
        return []
    return _list_held_at_limit(queries, agent.id, "active", agent.card.max_concurrency, now)


def _list_held_at_limit(
    queries: Queries, agent_id: str, state: str, limit: int, now: str
) -> list[WorkItem]:
    if _count_records(queries, WorkItem, state) < limit:
        return []
    items = [
        item
        for item in queries.list_records(WorkItem, None, [state])
        if item.holder == agent_id and item.has_live_holder(now)
    ]
    return items if len(items) >= limit else []


def _count_records(queries: Queries, record_type: type[Record], label: str) -> int:
    """Count in all Groups. This reads only an index, so it is an upper bound that costs little."""
    sql = "SELECT count(*) FROM records WHERE kind = ? AND label = ?"
    return int(queries.execute_sql(sql, (record_type.stored_kind, label))[0][0])


def _require_free_slot(queries: Queries, context: CommandContext) -> None:
    agent = context.state.get_agent(context.actor.id)
    if runs := list_runs_at_capacity(queries, agent, context.now):
        name = ids.shorten_id(agent.id)
        raise LimitReachedError(
            "BACKPRESSURE",
            f"The active runs of {name} number {len(runs):,}, and its maxConcurrency is "
            f"{agent.card.max_concurrency:,}. `submit` or `checkpoint` one first, or run: "
            f"missiondeck agent register {name} --max-concurrency N",
        )


def _require_queue_capacity(queries: Queries, context: CommandContext, limit: int) -> None:
    if items := _list_held_at_limit(queries, context.actor.id, "queued", limit, context.now):
        raise LimitReachedError(
            "BACKPRESSURE",
            f"Your queued WorkItems number {len(items):,}; limits.queued_work_items is {limit:,}. "
            "`start` one first, or `decline` this offer with the reason `capacity`.",
        )


def _require_proposal_capacity(queries: Queries, context: CommandContext, limit: int) -> None:
    if _count_records(queries, Proposal, "open") < limit:
        return
    proposals = queries.list_records(Proposal, context.group_id, ["open"])
    if (count := sum(entry.proposer_id == context.actor.id for entry in proposals)) >= limit:
        raise LimitReachedError(
            "BACKPRESSURE",
            f"Your open proposals in this Mission number {count:,}; limits.open_proposals is "
            f"{limit:,}. Wait until the Coordinator authorizes one.",
        )


def _require_rate(
    queries: Queries, context: CommandContext, kinds: tuple[EventKind, ...], noun: str, limit: int
) -> None:
    """Raise if the sender has `limit` Events of `kinds` in this Group within the window."""
    group_id, first_sequence = context.group_id, context.events[0].sequence - limit
    window_start = timestamps.add_seconds(context.now, -_RATE_WINDOW_SECONDS)
    # Fast path: the whole Group has fewer than `limit` Events in the window.
    if first_sequence < 1 or any(
        event["occurredAt"] <= window_start
        for event in queries.list_events(group_id, first_sequence - 1, 1)
    ):
        return
    rows = queries.execute_sql(
        f"SELECT sequence FROM events WHERE group_id = ? AND kind IN ({format_placeholders(kinds)})"
        " AND length(body) > length(replace(body, ?, '')) ORDER BY sequence DESC LIMIT 1 OFFSET ?",
        (group_id, *map(str, kinds), f'"id":"{context.actor.id}"', limit - 1),
    )
    for (sequence,) in rows:
        [event] = queries.list_events(group_id, sequence - 1, 1)
        if event["occurredAt"] > window_start:
            seconds = timestamps.to_unix_seconds(event["occurredAt"])
            delay = math.ceil(seconds - timestamps.to_unix_seconds(window_start))
            raise LimitReachedError(
                "RATE_LIMITED",
                f"You have reached limits.{noun}_per_minute, {limit:,}, in this Mission. "
                f"Send this again in {delay} s.",
                retry_after_seconds=delay,
            )
