"""Converting the protocol's session updates to typed updates and transcript entries."""

from collections.abc import Mapping
from typing import Any

from missiondeck.common.transcripts import TranscriptWriter, truncate_text
from missiondeck.supervisor.agent_client.library import schema
from missiondeck.supervisor.agent_client.permissions import list_text_blocks
from missiondeck.supervisor.agent_client.session_record import SessionRecord
from missiondeck.supervisor.agent_client.updates import (
    MessageUpdate,
    PlanEntry,
    PlanUpdate,
    ToolCallUpdate,
    UpdateCallback,
    UsageUpdate,
)

_MAX_OPEN_TOOL_CALLS = 64
_MAX_PLAN_ENTRIES = 100
_MAX_TITLE_LENGTH = 1000
_MAX_OUTPUT_LENGTH = 2000
_MAX_MESSAGE_LENGTH = 20_000
# The key, in a merged tool call's metadata, of the end of its streamed output.
_OUTPUT_KEY = "missiondeck/output"
_PLAN_MARKERS = {"pending": "[ ]", "in_progress": "[~]", "completed": "[x]"}


class UpdateReporter:
    def __init__(
        self, record: SessionRecord, transcript: TranscriptWriter, on_update: UpdateCallback
    ) -> None:
        self._record, self._transcript, self._on_update = record, transcript, on_update
        self._open_calls: dict[str, schema.ToolCallUpdate] = {}
        self._logged_call_ids: set[str] = set()
        self._plan: tuple[PlanEntry, ...] = ()
        self._streamed_input_tokens = self._streamed_output_tokens = 0
        self.last_message = ""

    def begin_turn(self) -> None:
        self._streamed_input_tokens = self._streamed_output_tokens = 0
        self.last_message = ""

    def end_turn(self, response: Mapping[str, Any]) -> None:
        """Count the tokens in a prompt's `response` that no update of the turn has reported."""
        match response:
            case {"usage": {"inputTokens": int(inputs), "outputTokens": int(outputs)} as usage}:
                # Some agents count cached input only in the total.
                if isinstance(total := usage.get("totalTokens"), int):
                    inputs = max(inputs, total - outputs)
            case {"usage": {"totalTokens": int(inputs)}}:
                outputs = 0
            case {"_meta": {"quota": {"token_count": dict(counts)}}}:  # Gemini CLI
                inputs, outputs = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
            case _:
                return
        if isinstance(inputs, int) and isinstance(outputs, int):
            inputs -= self._streamed_input_tokens
            outputs -= self._streamed_output_tokens
            self._report_usage(self._record.add_tokens(inputs, outputs))

    def report_update(self, update: object) -> None:
        """Report `update`. Other kinds, including the agent's thoughts, are dropped."""
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                self.last_message = (self.last_message + text)[-_MAX_MESSAGE_LENGTH:]
                self._transcript.append_entry("message", text)
                self._on_update(MessageUpdate(text))
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._report_tool_call(update)
            case schema.AgentPlanUpdate(entries=entries):
                plan = tuple(
                    PlanEntry(truncate_text(entry.content, _MAX_TITLE_LENGTH), entry.status)
                    for entry in entries[:_MAX_PLAN_ENTRIES]
                )
                # Each update repeats the whole plan, which would fill the transcript.
                changed, self._plan = [entry for entry in plan if entry not in self._plan], plan
                if lines := [f"{_PLAN_MARKERS[entry.status]} {entry.text}" for entry in changed]:
                    self._transcript.append_entry("plan", "\n".join(lines))
                self._on_update(PlanUpdate(plan))
            case schema.UsageUpdate(cost=schema.Cost(amount=amount, currency="USD")):
                self._report_usage(self._record.add_running_cost(amount))
            case schema.SessionUpdateTokenUsage(usage=usage):
                outputs = usage.output_tokens or 0
                self._streamed_input_tokens += usage.total_tokens - outputs
                self._streamed_output_tokens += outputs
                self._report_usage(self._record.add_tokens(usage.total_tokens - outputs, outputs))

    def merge_tool_call(
        self, update: schema.ToolCallUpdate | schema.ToolCallStart | schema.ToolCallProgress
    ) -> schema.ToolCallUpdate:
        """Return the whole tool call. An update or a permission request has only what changed."""
        call_id = update.tool_call_id
        call = self._open_calls.pop(call_id, None) or schema.ToolCallUpdate(tool_call_id=call_id)
        changes = {
            name: value
            for name in schema.ToolCallUpdate.model_fields
            if (value := getattr(update, name, None)) is not None
        }
        changes["field_meta"] = (call.field_meta or {}) | (update.field_meta or {})
        match update.field_meta:
            case {"terminal_output_delta": {"data": str(chunk)}}:  # Codex
                output = changes["field_meta"].get(_OUTPUT_KEY, "")
                changes["field_meta"][_OUTPUT_KEY] = f"{output}{chunk}"[-_MAX_OUTPUT_LENGTH:]
        call = self._open_calls[call_id] = call.model_copy(update=changes)
        if len(self._open_calls) > _MAX_OPEN_TOOL_CALLS:
            self._forget_tool_call(next(iter(self._open_calls)))
        return call

    def _report_tool_call(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        is_known = update.tool_call_id in self._open_calls
        if not (is_known or update.title or isinstance(update, schema.ToolCallStart)):
            return  # A late update of a call that has ended.
        call = self.merge_tool_call(update)
        call_id, status = call.tool_call_id, call.status or "pending"
        title = truncate_text(call.title or call.name or "Tool call", _MAX_TITLE_LENGTH)
        if not is_known:
            self.last_message = ""
        # A call has a placeholder title while its input is streamed.
        is_described = call.raw_input != {} or status != "pending"
        if is_described and call_id not in self._logged_call_ids:
            self._logged_call_ids.add(call_id)
            self._transcript.append_entry("tool", title)
        if status in ("completed", "failed"):
            self._forget_tool_call(call_id)
            if output := _format_output(call):
                self._transcript.append_entry("output", output)
        self._on_update(ToolCallUpdate(call_id, title, call.kind or "other", status))

    def _forget_tool_call(self, call_id: str) -> None:
        del self._open_calls[call_id]
        self._logged_call_ids.discard(call_id)

    def _report_usage(self, update: UsageUpdate | None) -> None:
        if update:
            self._on_update(update)


def _format_output(call: schema.ToolCallUpdate) -> str:
    if call.kind == "think":
        return ""
    output = "\n".join(list_text_blocks(call))
    if not output and isinstance(call.raw_output, str):
        output = call.raw_output
    output = output or str((call.field_meta or {}).get(_OUTPUT_KEY, ""))
    output = truncate_text(output, _MAX_OUTPUT_LENGTH)
    return f"Failed. {output}".strip() if call.status == "failed" else output
