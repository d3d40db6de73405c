"""The `inbox` tool."""

from copy import replace
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated

from pydantic import Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import DEFAULT_TIMEOUT_SECONDS, Limit, Timeout
from missiondeck.agents.scheduling.agenda import Agenda, acknowledge_need, read_agenda
from missiondeck.agents.scheduling.needs import Need
from missiondeck.agents.scheduling.waiting import defer_unanswered_needs, poll_until
from missiondeck.agents.session import build_non_member_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol import ids
lazy from missiondeck.bridge.follow import sync
lazy from missiondeck.bridge.system_agents import register_system_agents
lazy from missiondeck.missions.context_package import generate_context_package


@dataclass(frozen=True)
class ContextResult:
    package: JsonObject


@dataclass(frozen=True)
class AckResult:
    need: str


class InboxOperations(AgentContext):
    """Get your needs: the actions that your Missions require of you.

    Call `wait` first, and again after each step.
    """

    @expose_operation("wait")
    async def wait(
        self, *, timeout: Timeout = DEFAULT_TIMEOUT_SECONDS, limit: Limit = 10
    ) -> Agenda:
        """Wait until you have a need; follow its `advice`. Empty `needs` means a timeout.

        After `ask`, it waits for the answer instead of telling you to proceed.
        """

        async def read_ready_needs() -> Agenda:
            agenda = await self.next(limit=limit)
            needs = await self._defer_unanswered_needs(agenda.needs)
            if agenda.truncated and len(needs) < limit:
                agenda = await self.next(limit=refs.MAX_LIMIT)
                needs = await self._defer_unanswered_needs(agenda.needs)
            is_truncated = agenda.truncated or len(needs) > limit
            return replace(agenda, needs=needs[:limit], truncated=is_truncated)

        return await poll_until(self.workspace, read_ready_needs, attrgetter("needs"), timeout)

    @expose_operation("next")
    @run_in_thread
    def next(self, *, limit: Limit = 10) -> Agenda:
        """List your needs without waiting. A need is listed until you resolve it or `ack` it."""
        agenda = read_agenda(self.session, limit)
        mission_ids = (refs.parse_mission_ref(info.mission) for info in agenda.missions)
        bridged_ids = [
            mission_id
            for mission_id in mission_ids
            if self.session.get_queue(ids.get_group_id(mission_id)).has_change_sources
        ]
        if not bridged_ids:
            return agenda
        sync(self.workspace, bridged_ids)
        return read_agenda(self.session, limit)

    @expose_operation("context")
    @run_in_thread
    def context(self, place: refs.MissionOrWorkRef) -> ContextResult:
        """Get a signed summary of a Mission or WorkItem: state, decisions, limits, open points."""
        mission_id, work_id = refs.parse_mission_or_work_ref(place)
        mission, membership = self._get_readable_mission(mission_id)
        if membership is None:
            raise build_non_member_error(self._require_name(), mission_id)
        if work_id:
            self._get_work_item(work_id)
        register_system_agents(self.workspace, [ids.CONTEXT_WRITER_ID])
        package = generate_context_package(self.workspace, membership, work_id)
        if mission.is_live and mission.coordinator.agent_id == membership.id and not work_id:
            need_id = f"{ids.get_tag(mission_id)}/context/{mission.coordinator.epoch}"
            acknowledge_need(self.session, need_id)
        return ContextResult(package)

    @expose_operation("ack")
    @run_in_thread
    def ack(self, need: Annotated[str, Field(description="The `id` of a need.")]) -> AckResult:
        """Hide a need that you will not act on. It reappears if its subject changes."""
        acknowledge_need(self.session, need)
        return AckResult(need)

    @run_in_thread
    def _defer_unanswered_needs(self, needs: list[Need]) -> list[Need]:
        return defer_unanswered_needs(self.session, needs)
