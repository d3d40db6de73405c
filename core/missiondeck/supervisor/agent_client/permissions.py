"""Which tool calls need the owner's permission, and what the owner is shown."""

import difflib
import hashlib
import json
import os
import re
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from missiondeck.supervisor.agent_client.confinement import PROTECTED_NAMES
from missiondeck.supervisor.agent_client.library import schema
from missiondeck.supervisor.agent_client.options import MCP_SERVER_NAME
from missiondeck.supervisor.agent_client.updates import PermissionRequest

_EDIT_KINDS = ("edit", "delete", "move")
_PATH_FIELDS = ("file_path", "filePath", "filepath", "notebook_path", "path")
_TOOL_NAME_PATTERN = r"[a-z]+(_[a-z]+)*"


class PermissionPolicy(NamedTuple):
    working_directory: Path
    worktree_root: Path
    has_mcp_server: bool

    def is_exempt(self, call: schema.ToolCallUpdate) -> bool:
        """Return whether `call` edits only the worktree, or calls missiondeck's MCP server."""
        if self.has_mcp_server and _is_missiondeck_tool(call):
            return True
        paths = self._list_paths(call)
        is_edit = call.kind in _EDIT_KINDS and "command" not in _get_input_fields(call)
        return is_edit and bool(paths) and all(map(self._is_ordinary_worktree_path, paths))

    def build_request(self, call: schema.ToolCallUpdate) -> PermissionRequest:
        title, kind = call.title or call.name or "Tool call", call.kind or "other"
        detail = self._format_detail(call) or title
        return PermissionRequest(uuid.uuid4().hex, kind, title, detail, self._list_paths(call))

    def _list_paths(self, call: schema.ToolCallUpdate) -> tuple[str, ...]:
        fields = _get_input_fields(call)
        names = [
            *(location.path for location in call.locations or ()),
            *(diff.path for diff in _list_diffs(call)),
            *(fields[name] for name in _PATH_FIELDS if isinstance(fields.get(name), str)),
        ]
        return tuple(dict.fromkeys(map(self._resolve_path, names)))

    def _resolve_path(self, name: str) -> str:
        try:
            return os.path.realpath(self.working_directory / os.path.expanduser(name))
        except ValueError:  # A null byte or a lone surrogate.
            return ascii(name)

    def _is_ordinary_worktree_path(self, path: str) -> bool:
        if not Path(path).is_relative_to(self.worktree_root):
            return False
        parts = Path(path).relative_to(self.worktree_root).parts
        return bool(parts) and not any(part.casefold() in PROTECTED_NAMES for part in parts)

    def _format_detail(self, call: schema.ToolCallUpdate) -> str:
        fields = dict(_get_input_fields(call))
        match fields.pop("command", None):
            case str(command):
                pass
            case list(words):
                command = shlex.join(map(str, words))
            case _:
                return _format_input(call)
        # The model's description is not what runs. Any other field can change the effect.
        fields.pop("description", None)
        if fields.get("cwd") == str(self.working_directory):
            del fields["cwd"]
        return f"{command}\n\n{_format_json(fields)}" if fields else command


def compute_grant_key(request: PermissionRequest) -> str:
    """Return a key that is equal for the requests that one "allow for this run" covers."""
    is_file_access = request.kind in (*_EDIT_KINDS, "read") and request.paths
    subject = sorted(request.paths) if is_file_access else request.detail
    return hashlib.sha256(json.dumps([request.kind, subject]).encode()).hexdigest()


def list_text_blocks(call: schema.ToolCallUpdate) -> list[str]:
    return [
        item.content.text
        for item in call.content or ()
        if isinstance(item, schema.ContentToolCallContent)
        and isinstance(item.content, schema.TextContentBlock)
    ]


def _is_missiondeck_tool(call: schema.ToolCallUpdate) -> bool:
    # Each test uses a field that the agent's program sets. The model writes a command's title.
    if (call.field_meta or {}).get("is_mcp_tool_call") is True:  # Codex
        return _get_input_fields(call).get("server") == MCP_SERVER_NAME
    if call.name is not None:  # Claude Code
        return bool(re.fullmatch(f"mcp__{MCP_SERVER_NAME}__{_TOOL_NAME_PATTERN}", call.name))
    gemini_title = rf"{_TOOL_NAME_PATTERN} \({MCP_SERVER_NAME} MCP Server\)"
    return call.kind == "other" and bool(re.fullmatch(gemini_title, call.title or ""))


def _get_input_fields(call: schema.ToolCallUpdate) -> dict[str, Any]:
    return call.raw_input if isinstance(call.raw_input, dict) else {}


def _list_diffs(call: schema.ToolCallUpdate) -> list[schema.FileEditToolCallContent]:
    return [item for item in call.content or () if isinstance(item, schema.FileEditToolCallContent)]


def _format_input(call: schema.ToolCallUpdate) -> str:
    if diffs := _list_diffs(call):
        return "".join(line for diff in diffs for line in _iter_diff_lines(diff))
    parts = [_format_json(call.raw_input)] if call.raw_input else list_text_blocks(call)
    return "\n".join(filter(None, [call.name or call.title, *parts]))


def _iter_diff_lines(diff: schema.FileEditToolCallContent) -> Iterator[str]:
    old_path = os.devnull if diff.old_text is None else diff.path
    old_lines, new_lines = (
        re.findall(r".*\n|.+", text or "") for text in (diff.old_text, diff.new_text)
    )
    yield f"--- {old_path}\n+++ {diff.path}\n"
    for line in list(difflib.unified_diff(old_lines, new_lines))[2:]:
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _format_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
