"""A Group in a file of Events from a missiondeck workspace, whose payloads are not the SDK's."""

from collections.abc import Collection
from itertools import islice

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.replay import EventReplay
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import InvalidEventError
from missiondeck.missions.protocol import ids
from missiondeck.missions.sdk.schemas import MalformedDataError


class WorkspaceGroup:
    def __init__(self) -> None:
        self._replay = EventReplay()
        self._events: list[JsonObject] = []

    @staticmethod
    def is_workspace_event(event: JsonObject) -> bool:
        return bool(event["acceptedBy"]["id"] == ids.AUTHORITY_ID)

    def apply_event(self, event: JsonObject) -> None:
        try:
            self._replay.apply_events([event])
        except InvalidEventError as error:
            raise MalformedDataError(
                f"its {event['kind']} does not follow from the {len(self._events)} Events before it"
            ) from error
        self._events.append(event)

    def get_view(self, sequence: int | None = None) -> MissionView:
        """Return the Mission after Event `sequence`, by default the last."""
        return self._replay.get_view_at(len(self._events) if sequence is None else sequence)

    def list_events(self, after: int, limit: int, kinds: Collection[str]) -> list[JsonObject]:
        events = (event for event in self._events[after:] if not kinds or event["kind"] in kinds)
        return list(islice(events, limit))
