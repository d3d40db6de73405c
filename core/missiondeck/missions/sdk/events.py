"""Translation of the SDK's Events to missiondeck's payload keys, and of their Messages.

The SDK keeps a Message's text in its Event permanently. Only `list_conversation` returns text, and
it omits redacted Messages.
"""

import copy
from collections.abc import Callable, Collection

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.records import Message
from missiondeck.missions.domain.view import MessageWithText
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.sdk.deployment import StoredMission
from missiondeck.missions.sdk.schemas import MalformedDataError, get_required, validate_payload

_AMENDMENT_KINDS = (
    EventKind.MESSAGE_CORRECTED,
    EventKind.MESSAGE_RETRACTED,
    EventKind.MESSAGE_REDACTED,
)


def parse_principal(principal: JsonObject) -> Actor:
    kind = {"agent": "agent", "human": "human"}.get(principal["type"], "service")
    return Actor.model_construct(type=kind, id=str(principal["id"]))


def translate_event(event: JsonObject) -> JsonObject:
    """Return `event` in wire form, without its signature, which the new payload would break."""
    kind, payload = event["kind"], event["payload"]
    if kind in _PAYLOAD_TRANSLATORS:
        try:
            validate_payload(event)
        except MalformedDataError:
            payload = {}
        else:
            payload = _PAYLOAD_TRANSLATORS[kind](payload)
    principal = event["actor"]
    return {
        "protocolVersion": event.get("protocolVersion"),
        "eventId": event.get("eventId") or event.get("id"),
        "groupId": event["groupId"],
        "sequence": event["sequence"],
        "kind": kind,
        "actor": principal | {"type": "service"} if principal["type"] == "system" else principal,
        "cause": event.get("cause") or {"type": "command", "id": event.get("actionId")},
        "correlationId": event.get("correlationId"),
        "occurredAt": event["occurredAt"],
        "payload": payload,
    }


def list_conversation(
    stored_mission: StoredMission,
    work_id: str | None,
    limit: int,
    redacted_message_ids: Collection[str],
) -> list[MessageWithText]:
    """Return the last `limit` Messages of the Mission or of `work_id`, oldest first."""
    conversation_id = (
        get_required(stored_mission.work_items, work_id, "WorkItem")["conversationId"]
        if work_id
        else f"{stored_mission.mission['groupId']}:mission"
    )
    amendments: dict[str, list[JsonObject]] = {}
    for event in stored_mission.filter_events(*_AMENDMENT_KINDS):
        amendments.setdefault(event["payload"]["amendment"]["messageId"], []).append(event)
    posts = [
        event
        for event in stored_mission.filter_events(EventKind.MESSAGE_POSTED)
        if event["payload"]["message"]["conversationId"] == conversation_id
    ]
    messages = (
        _build_message(post, amendments.get(post["payload"]["message"]["id"], []))
        for post in posts[max(0, len(posts) - limit) :]
    )
    return [
        MessageWithText(copy.replace(entry.message, state="redacted"), None)
        if entry.message.id in redacted_message_ids
        else entry
        for entry in messages
    ]


def _build_message(post: JsonObject, amendments: list[JsonObject]) -> MessageWithText:
    posted = post["payload"]["message"]
    text, state, reason = str(posted["content"]), "posted", None
    versions = [post]
    for event in amendments:
        # The SDK lets an author correct a redacted Message, which must not restore it.
        if state != "redacted":
            amendment = event["payload"]["amendment"]
            state, reason = event["kind"].removeprefix("message."), amendment["reason"]
            if event["kind"] == EventKind.MESSAGE_CORRECTED:
                text = str(amendment["replacementContent"])
                versions.append(event)
    message = Message(
        id=posted["id"],
        group_id=posted["groupId"],
        sequence=post["sequence"],
        conversation_id=posted["conversationId"],
        author=parse_principal(posted["author"]),
        posted_at=timestamps.normalize_timestamp(post["occurredAt"]),
        # Digests of the sequence, because a digest of the text would allow guessing it.
        versions=tuple(compute_digest(b"%d" % entry["sequence"]) for entry in versions),
        mentions=tuple(entry["id"] for entry in posted.get("mentions", ())),
        state=state,  # type: ignore[arg-type]
        reason=reason,
    )
    return MessageWithText(message, None if state == "redacted" else text)


def _translate_amendment(payload: JsonObject) -> JsonObject:
    return {name: payload["amendment"][name] for name in ("messageId", "reason")}


def _translate_usage(payload: JsonObject) -> JsonObject:
    return {
        "workItemId": payload["workItemId"],
        "usageDelta": {unit: amount for unit, amount in payload["usageDelta"].items() if amount},
    }


# For the kinds whose payload keys differ between the SDK and missiondeck.
_PAYLOAD_TRANSLATORS: dict[str, Callable[[JsonObject], JsonObject]] = {
    EventKind.MESSAGE_POSTED: lambda payload: {
        "messageId": payload["message"]["id"],
        "conversationId": payload["message"]["conversationId"],
    },
    **dict.fromkeys(_AMENDMENT_KINDS, _translate_amendment),
    EventKind.CHILD_CREATED: lambda payload: payload | {"workItemId": payload["parentWorkItemId"]},
    EventKind.MEMBERSHIP_CHANGED: lambda payload: {
        "member": payload["membership"]["principal"],
        "roles": payload["membership"]["roles"],
        "state": payload["membership"]["status"],
    },
    EventKind.MEMBERSHIP_ENDED: lambda payload: {"member": payload["principal"]},
    EventKind.WORK_PROPOSED: lambda payload: {
        "proposalId": payload["proposal"]["id"],
        "contract": payload["proposal"]["contract"],
    },
    EventKind.WORK_AUTHORIZED: lambda payload: {
        "workItemId": payload["workItem"]["id"],
        "contract": payload["workItem"]["contract"],
    },
    EventKind.EXECUTION_GRANTED: lambda payload: (
        payload | {"workItemId": payload["approval"]["workItemId"]}
    ),
    EventKind.WORK_CHECKPOINTED: lambda payload: (
        payload | {"checkpoint": payload["checkpoint"]["phase"]}
    ),
    EventKind.ARTIFACT_PUBLISHED: lambda payload: payload | {"name": payload["artifact"]["id"]},
    EventKind.USAGE_RECORDED: _translate_usage,
}
