"""Output of the `mission` commands: JSON documents, and the console's lines as plain text.

A record's JSON keys are its stored keys in camelCase, so they do not depend on attribute names.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol.schema import WireModel
from missiondeck_console.presentation.lines import Line
from missiondeck_console.presentation.mission_context import MissionContext


def to_plain_lines(lines: Iterable[Line]) -> Iterator[str]:
    """Yield `lines` without styles. Right-aligned text is appended in parentheses."""
    for line in lines:
        left, right = (Line(spans).plain_text.rstrip() for spans in (line.spans, line.right))
        yield f"{left}  ({right})" if right else left


def serialize_mission_summary(view: MissionView) -> JsonObject:
    mission = view.mission
    verified_count, planned_count = WorkGraph(view.work_items).progress
    return {
        "id": mission.id,
        "title": mission.title,
        "parent": mission.parent_id,
        "state": mission.state,
        "approval": view.approval_status,
        "fingerprint": view.fingerprint,
        **({"keyNotices": view.key_notices} if view.key_notices else {}),
        "revision": mission.revision,
        "eventCount": view.event_count,
        "progress": {"verified": verified_count, "planned": planned_count},
    }


def serialize_mission(context: MissionContext) -> JsonObject:
    view, graph = context.view, WorkGraph(context.view.work_items)
    return {
        **serialize_record(view.mission),
        **serialize_mission_summary(view),
        "goalHash": view.mission.goal_hash,
        "children": [child.mission.id for child in context.children],
        "criticalPath": [item.id for item in graph.critical_path],
        "needsYou": [
            {
                "kind": item.kind,
                "reason": item.reason,
                "since": item.since,
                "workItemId": item.work_id,
            }
            for item in list_attention_items(view, context.now)
        ],
        "questions": list(map(serialize_record, view.questions)),
        "workItems": [
            serialize_record(item)
            | {
                "evidence": list(map(serialize_record, view.list_evidence(item))),
                "blockers": [blocker.id for blocker in graph.list_blockers(item)],
            }
            for item in graph.topological_order
        ],
        "members": [
            serialize_record(member) | {"presence": context.presence.get(member.actor.id)}
            for member in view.members
        ],
    }


def serialize_record(record: BaseModel) -> JsonObject:
    """Return `record` as JSON. Protocol documents in it keep their exact wire form."""
    return {
        to_camel(field.serialization_alias or name): _serialize_value(getattr(record, name))
        for name, field in type(record).model_fields.items()
    }


def _serialize_value(value: Any) -> Any:
    if isinstance(value, WireModel):
        return value.to_wire()
    if isinstance(value, BaseModel):
        return serialize_record(value)
    return list(map(_serialize_value, value)) if isinstance(value, tuple) else value
