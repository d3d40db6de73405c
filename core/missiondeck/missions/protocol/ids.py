"""Identifiers.

A Mission's id ends in a *tag*: `3fa9c1d2` for a root, `3fa9c1d2.07be` for its child. Its Group,
WorkItems and Conversations carry the same tag. An id alone therefore identifies the tree to lock,
and no edit to a stored record can turn a root, which only the owner approves, into a child.
"""

import os
import re
import time
from functools import lru_cache
from urllib.parse import quote, unquote

from missiondeck.missions.errors import CommandRejectedError

PREFIX = "urn:missiondeck:"
TAG_PATTERN = r"[0-9a-f]{8}(?:\.[0-9a-f]{4})*"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"

AUTHORITY_ID = f"{PREFIX}service:authority"
ACP_COORDINATOR_ID = f"{PREFIX}agent:acp-coordinator"
ACP_WORKER_ID = f"{PREFIX}agent:acp-bridge"
BRANCH_COORDINATOR_ID = f"{PREFIX}agent:missiondeck.coordinator"
CHECK_RUNNER_ID = f"{PREFIX}agent:missiondeck.checks"
CONTEXT_WRITER_ID = f"{PREFIX}agent:missiondeck.context"
# Organization-wide records and Events belong to no Group.
NO_GROUP = ""


def generate_id(kind: str) -> str:
    # The timestamp prefix keeps index insertions on the last page.
    return f"{PREFIX}{kind}:{time.time_ns() // 1_000_000:011x}{os.urandom(8).hex()}"


def generate_mission_id(parent_id: str | None = None) -> str:
    tag = f"{get_tag(parent_id)}.{os.urandom(2).hex()}" if parent_id else os.urandom(4).hex()
    return f"{PREFIX}mission:{tag}"


def get_tag(any_id: str) -> str:
    """Return the tag in the id of a Mission, Group, WorkItem or Conversation."""
    return any_id.removeprefix(PREFIX).partition(":")[2].partition(":")[0]


@lru_cache(maxsize=1024)
def get_mission_id(any_id: str) -> str:
    return f"{PREFIX}mission:{get_tag(any_id)}"


@lru_cache(maxsize=1024)
def get_group_id(any_id: str) -> str:
    return f"{PREFIX}group:{get_tag(any_id)}"


def get_root_tag(any_id: str) -> str:
    return get_tag(any_id).partition(".")[0]


def get_parent_id(mission_id: str) -> str | None:
    parent_tag = get_tag(mission_id).rpartition(".")[0]
    return f"{PREFIX}mission:{parent_tag}" if parent_tag else None


def validate_name(subject: str, name: str) -> None:
    """Raise unless `name` is valid. `subject` is "Agent" or "WorkItem"."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"{subject} name {name[:80]!r} is invalid. Use 1 to 64 letters, digits, . _ or -, "
            "starting with a letter or digit.",
        )


def build_work_item_id(mission_id: str, name: str) -> str:
    return f"{PREFIX}work:{get_tag(mission_id)}:{name}"


def build_conversation_id(mission_id: str, work_id: str | None = None) -> str:
    """Return the Conversation id of `work_id`, or of the Mission if it is None."""
    suffix = f":{shorten_id(work_id)}" if work_id else ""
    return f"{PREFIX}conversation:{get_tag(mission_id)}{suffix}"


def build_agent_id(name: str) -> str:
    """Return the id of the Agent `name`, which may be that id already."""
    return f"{PREFIX}agent:{get_agent_name(name)}"


def get_agent_name(name_or_id: str) -> str:
    return name_or_id.removeprefix(f"{PREFIX}agent:")


def is_system_agent(agent_id: str) -> bool:
    """Return whether `agent_id` is reserved for an Agent that missiondeck runs itself."""
    # The prefix also identifies the producers of the receipts that missiondeck generates.
    has_reserved_prefix = agent_id.partition(".")[0] == build_agent_id("missiondeck")
    return has_reserved_prefix or agent_id in (ACP_COORDINATOR_ID, ACP_WORKER_ID)


def build_human_id(name: str) -> str:
    return f"{PREFIX}human:{quote(name, safe='')}"


def shorten_id(any_id: str) -> str:
    """Return the last segment of `any_id`, which is the form that users read and type."""
    if any_id.startswith(PREFIX):
        return unquote(any_id.rpartition(":")[2])
    return any_id
