"""Conversion between full ids and the short references that operations accept and return.

A Mission reference is `3fa9c1d2`, a WorkItem reference is `3fa9c1d2/build`, and a run reference
is `3fa9c1d2/build@17`, where 17 is the sequence of the Event that started the run. The parsers
also accept full ids.
"""

import copy
import re
from typing import Annotated

from pydantic import Field

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids

# Parameter types that several tools share. pydantic would emit a `type` alias as a `$ref`.
MissionRef = Annotated[str, Field(description="A Mission id, such as 3fa9c1d2.")]
WorkRef = Annotated[str, Field(description="A WorkItem reference, such as 3fa9c1d2/build.")]
RunRef = Annotated[str, Field(description="The `run` from `start`, such as 3fa9c1d2/build@17.")]
MissionOrWorkRef = Annotated[
    str, Field(description="A Mission id, or a WorkItem reference such as 3fa9c1d2/build.")
]
Reason = Annotated[
    str, Field(min_length=1, description="The reason, which is recorded in the Mission's history.")
]
MAX_LIMIT = 1000
Limit = Annotated[
    int, Field(ge=1, le=MAX_LIMIT, description="Maximum number of entries to return.")
]
Timeout = Annotated[float, Field(ge=0, le=86400, description="Maximum wait, in seconds.")]

# Some MCP clients cancel a call after 60 seconds.
DEFAULT_TIMEOUT_SECONDS = 50

_PROPOSAL_PREFIX = f"{ids.PREFIX}proposal:"
_MISSION_PATTERN = re.compile(
    f"(?:{ids.PREFIX}(?:mission|group|conversation):)?({ids.TAG_PATTERN})"
)
_WORK_PATTERN = re.compile(
    f"(?:{ids.PREFIX}(?:work|mission|group|conversation):)?({ids.TAG_PATTERN})[/:]({ids.NAME_PATTERN})"
    "(?:@[0-9]{1,15})?"  # A run reference also names its WorkItem.
)
_NEED_PATTERN = re.compile(f"{_MISSION_PATTERN.pattern}/[a-z]+/.+")
_RUN_PATTERN = re.compile(r"(.+)@([0-9]{1,15})")


def parse_mission_ref(ref: str) -> str:
    """Return the full id of the Mission `ref`."""
    if match := _MISSION_PATTERN.fullmatch(ref):
        return f"{ids.PREFIX}mission:{match[1]}"
    raise CommandRejectedError(
        "GROUP_NOT_FOUND", f"{ref} is not a Mission id. Call `missions` to list yours."
    )


def parse_work_ref(ref: str) -> str:
    """Return the full id of the WorkItem `ref`."""
    if match := _WORK_PATTERN.fullmatch(ref):
        return ids.build_work_item_id(parse_mission_ref(match[1]), match[2])
    raise CommandRejectedError(
        "SCHEMA_VALIDATION_FAILED", f"{ref} is not a WorkItem reference. Use the form MISSION/NAME."
    )


def is_work_ref(ref: str, work_id: str) -> bool:
    """Return whether `ref` is a reference to the WorkItem `work_id`."""
    return bool(_WORK_PATTERN.fullmatch(ref)) and parse_work_ref(ref) == work_id


def parse_sibling_ref(scope_id: str, ref: str) -> str:
    """Return the full id of the WorkItem `ref`, which must be in the same Mission as `scope_id`.

    `ref` is a WorkItem reference or a bare WorkItem name.
    """
    mission_tag = ids.get_tag(scope_id)
    work_id = parse_work_ref(ref if _WORK_PATTERN.fullmatch(ref) else f"{mission_tag}/{ref}")
    if ids.get_tag(work_id) != mission_tag:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"{ref} is in another Mission. Name a WorkItem of Mission {mission_tag}.",
        )
    return work_id


def parse_mission_or_work_ref(ref: str) -> tuple[str, str | None]:
    """Return the Mission id of `ref`, and its WorkItem id if it refers to a WorkItem."""
    if _WORK_PATTERN.fullmatch(ref):
        work_id = parse_work_ref(ref)
        return ids.get_mission_id(work_id), work_id
    return parse_mission_ref(ref), None


def parse_run_ref(ref: str) -> tuple[str, int]:
    """Return the WorkItem id of the run `ref`, and the sequence of the Event that started it."""
    if match := _RUN_PATTERN.fullmatch(ref):
        return parse_work_ref(match[1]), int(match[2])
    raise CommandRejectedError(
        "SCHEMA_VALIDATION_FAILED",
        f"{ref} is not a run reference. Pass the `run` that `start` returned.",
    )


def parse_proposal_ref(ref: str) -> str:
    return ref if ":" in ref else _PROPOSAL_PREFIX + ref


def get_need_mission_id(need_id: str) -> str:
    if match := _NEED_PATTERN.fullmatch(need_id):
        return parse_mission_ref(match[1])
    raise CommandRejectedError(
        "SCHEMA_VALIDATION_FAILED", f"{need_id} is not a need id. Pass an `id` that `next` lists."
    )


def format_work_ref(work_id: str) -> str:
    return f"{ids.get_tag(work_id)}/{ids.shorten_id(work_id)}"


def format_run_ref(work_id: str, start_sequence: int) -> str:
    return f"{format_work_ref(work_id)}@{start_sequence}"


def format_proposal_ref(proposal_id: str) -> str:
    """Return the short form of `proposal_id`, or the id itself if another client generated it."""
    return proposal_id.removeprefix(_PROPOSAL_PREFIX)


def build_work_contract(brief: WorkBrief, mission: Mission) -> JsonObject:
    """Return the contract for `brief`, with its `depends_on` references resolved in `mission`."""
    dependency_ids = [parse_sibling_ref(mission.id, ref) for ref in brief.depends_on]
    return copy.replace(brief, depends_on=dependency_ids).build_contract(mission)
