"""A snapshot of a deployment in the SDK's own schema, grouped by Mission."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

from missiondeck.common.findings import Finding
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.sdk.schemas import MalformedDataError, validate_object, validate_payload
lazy from missiondeck.missions.sdk.workspace_group import WorkspaceGroup

UsageAccount = tuple[str, str | None]  # A Mission's id, and a WorkItem's or None.


@dataclass
class StoredMission:
    """The SDK's objects and Events for one Mission."""

    mission: JsonObject
    events: list[JsonObject] = field(default_factory=list)
    work_items: dict[str, JsonObject] = field(default_factory=dict)
    members: dict[Hashable, JsonObject] = field(default_factory=dict)
    proposals: dict[str, JsonObject] = field(default_factory=dict)

    @cached_property
    def defect(self) -> str | None:
        """Why this Mission cannot be read, or None. Check it first, once the replay has ended."""
        objects = {
            "mission": self.mission,
            "events": self.events,
            "workItems": self.work_items,
            "memberships": list(self.members.values()),
            "workProposals": self.proposals,
        }
        try:
            validate_object("Mission", objects)
        except MalformedDataError as error:
            return str(error)
        return None

    def filter_events(self, *kinds: str) -> list[JsonObject]:
        """Return the Events of `kinds`, with validated payloads."""
        events = [event for event in self.events if event["kind"] in kinds]
        for event in events:
            try:
                validate_payload(event)
            except MalformedDataError as error:
                raise MalformedDataError(f"Event {event['sequence']}: {error}") from None
        return events


@dataclass
class Deployment:
    missions: dict[str, StoredMission] = field(default_factory=dict)
    artifacts: dict[str, JsonObject] = field(default_factory=dict)
    # By Mission id. Only a file of Events has these.
    workspace_groups: dict[str, WorkspaceGroup] = field(default_factory=dict)
    # Includes redactions by Events that were not replayed, such as those after a gap.
    redacted_message_ids: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Parse the state document of an SDK database. Each Mission is validated on first use."""
        validate_object("state", state)
        missions = {
            key: StoredMission(mission if isinstance(mission, dict) else {})
            for key, mission in state["missions"].items()
        }
        groups = {
            str(stored_mission.mission.get("groupId")): stored_mission
            for stored_mission in missions.values()
        }
        for group_id, stored_mission in groups.items():
            stored_mission.events = state["events"].get(group_id, [])
        for table, attribute in (
            ("workItems", "work_items"),
            ("memberships", "members"),
            ("workProposals", "proposals"),
        ):
            for key, row in state.get(table, {}).items():
                if isinstance(row, dict) and (row_owner := groups.get(str(row.get("groupId")))):
                    getattr(row_owner, attribute)[key] = row
        return cls(missions, state.get("artifacts", {}))

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """Child ids by parent id. A WorkItem names only its latest child; others may be live."""
        children = defaultdict(list)
        for key, stored_mission in self.missions.items():
            children[str(stored_mission.mission.get("parentMissionId"))].append(key)
        return dict(children)

    @cached_property
    def usage(self) -> dict[UsageAccount, Counter[Any]]:
        """Each account's usage, including its descendants', summed from the Events."""
        usage: dict[UsageAccount, Counter[Any]] = defaultdict(Counter)
        for key, stored_mission in self.missions.items():
            if stored_mission.defect:
                continue
            with suppress(MalformedDataError):  # That Mission's view reports the defect.
                for event in stored_mission.filter_events(EventKind.USAGE_RECORDED):
                    for account in self._iter_accounts(key, event["payload"]["workItemId"]):
                        usage[account] += event["payload"]["usageDelta"]
        return dict(usage)

    def _iter_accounts(self, mission_id: str, work_id: str | None) -> Iterator[UsageAccount]:
        visited = set()
        while mission_id in self.missions and (mission_id, work_id) not in visited:
            visited.add((mission_id, work_id))
            yield mission_id, work_id
            stored_mission = self.missions[mission_id]
            if stored_mission.defect:
                return
            if work_id:
                work_id = stored_mission.work_items.get(work_id, {}).get("parentWorkItemId")
            else:
                mission_id = stored_mission.mission.get("parentMissionId") or ""
                work_id = stored_mission.mission.get("parentWorkItemId")


class DeploymentReader(Protocol):
    """Reads one database or Event file. Failures raise `MissiondeckError`."""

    def read_version(self) -> Hashable:
        """Return a cheap value that changes whenever `read_deployment` may differ."""

    def read_deployment(self) -> Deployment: ...

    def close(self) -> None: ...
