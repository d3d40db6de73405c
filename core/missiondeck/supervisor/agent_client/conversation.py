"""The client's side of the Agent Client Protocol, for one session."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from missiondeck.common.transcripts import TranscriptWriter
from missiondeck.supervisor.agent_client.confinement import find_worktree_root
from missiondeck.supervisor.agent_client.faults import AgentFaultError, classify_error
from missiondeck.supervisor.agent_client.library import (
    PROTOCOL_VERSION,
    Connection,
    RequestError,
    parse_message,
    schema,
)
from missiondeck.supervisor.agent_client.modes import (
    SessionModes,
    is_self_approving,
    read_modes,
    select_mode,
)
from missiondeck.supervisor.agent_client.options import MCP_SERVER_NAME, ClientOptions
from missiondeck.supervisor.agent_client.permissions import PermissionPolicy, compute_grant_key
from missiondeck.supervisor.agent_client.reporter import UpdateReporter
from missiondeck.supervisor.agent_client.session_record import SessionRecord
from missiondeck.supervisor.agent_client.transport import AgentTransport
from missiondeck.supervisor.agent_client.updates import (
    PermissionCallback,
    TurnResult,
    UpdateCallback,
)

logger = logging.getLogger(__name__)

MAX_PENDING_PERMISSIONS = 32

_DENIAL_PROMPT = "The owner denied your last request for permission. Continue without that action."
_NO_OPTION_NOTICE = "The call was cancelled, since the agent offered no way to allow it only once."
_DECISION_LABELS = {"allow_once": "Allowed once", "allow_run": "Allowed for this run"}


class Conversation:
    """Methods raise the library's errors. `on_error` receives those of incoming messages."""

    def __init__(
        self,
        options: ClientOptions,
        transport: AgentTransport,
        record: SessionRecord,
        transcript: TranscriptWriter,
        on_update: UpdateCallback,
        on_permission: PermissionCallback,
        on_error: Callable[[Exception], object],
    ) -> None:
        self._options, self._record, self._transcript = options, record, transcript
        self._on_permission, self._on_error = on_permission, on_error
        self._reporter = UpdateReporter(record, transcript, on_update)
        self._policy = PermissionPolicy(
            options.worktree.resolve(), find_worktree_root(options), bool(options.mcp_command)
        )
        self._decisions: set[asyncio.Task[bool]] = set()
        self._modes: SessionModes | None = None
        self._has_prompted = self._is_cancelled = self._has_denied = False
        self.session_id = ""
        self.is_resumed = False
        self.connection = Connection(self._handle_message, transport)

    @property
    def is_waiting_for_owner(self) -> bool:
        return bool(self._decisions)

    async def open_session(self, relay_command: Sequence[str]) -> None:
        """Resume the recorded session or create one, and select a mode that asks."""
        program = self._options.program
        capabilities = await self._initialize()
        server = {"name": MCP_SERVER_NAME, "env": [], "args": list(relay_command[1:])}
        parameters = {
            "cwd": str(self._policy.working_directory),
            "mcpServers": [server | {"command": relay_command[0]}] if relay_command else [],
            "_meta": dict(program.preset.session_metadata),
        }
        session = await self._resume_session(capabilities, parameters)
        if session is None:
            response = await self.connection.send_request("session/new", parameters)
            created = parse_message(schema.NewSessionResponse, response)
            self.session_id = created.session_id
            modes = read_modes(created.modes, created.config_options)
        else:
            modes = read_modes(session.modes, session.config_options)
        if modes:
            self._modes = modes._replace(current=select_mode(program, modes))
            if self._modes != modes:
                await self._set_mode(self._modes)

    async def run_turn(self, text: str) -> TurnResult:
        self._has_prompted, self._is_cancelled = True, False
        while True:
            self._has_denied = False
            self._reporter.begin_turn()
            self._transcript.append_entry("prompt", text)
            parameters = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
            try:
                response = await self.connection.send_request("session/prompt", parameters)
            finally:
                self._cancel_decisions()
            stop_reason = parse_message(schema.PromptResponse, response).stop_reason
            self._record.save_session_id(self.session_id)
            self._reporter.end_turn(response)
            # Codex ends its turn when a request is denied.
            if stop_reason != "cancelled" or self._is_cancelled or not self._has_denied:
                return TurnResult(stop_reason, self._reporter.last_message.strip())
            text = _DENIAL_PROMPT

    async def cancel_turn(self) -> None:
        self._is_cancelled = True
        self._cancel_decisions()
        with suppress(ConnectionError):
            parameters = {"sessionId": self.session_id}
            await self.connection.send_notification("session/cancel", parameters)

    async def _initialize(self) -> schema.AgentCapabilities:
        # No file or terminal capability: this process would use them outside the sandbox.
        parameters = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": {"session": {"tokenUsage": {}}},
        }
        response = await self.connection.send_request("initialize", parameters)
        agent = parse_message(schema.InitializeResponse, response)
        if agent.protocol_version != PROTOCOL_VERSION:
            raise AgentFaultError(
                "not_installed",
                f"{self._options.program.title} speaks version {agent.protocol_version} of the"
                f" Agent Client Protocol, not version {PROTOCOL_VERSION}.",
                f"Install a release that supports version {PROTOCOL_VERSION}.",
            )
        return agent.agent_capabilities or schema.AgentCapabilities()

    async def _resume_session(
        self, capabilities: schema.AgentCapabilities, parameters: dict[str, Any]
    ) -> schema.ResumeSessionResponse | None:
        session_id, session = self._record.session_id, capabilities.session_capabilities
        can_resume = session is not None and session.resume is not None
        if session_id is None or not (can_resume or capabilities.load_session):
            return None
        method = "session/resume" if can_resume else "session/load"
        try:
            parameters = parameters | {"sessionId": session_id}
            response = await self.connection.send_request(method, parameters)
        except RequestError as error:
            if classify_error(str(error), error.code):
                raise
            notice = f"The conversation could not be resumed, so a new one starts: {error}"
            self._transcript.append_entry("notice", notice)
            return None
        self.session_id, self.is_resumed = session_id, True
        return parse_message(schema.ResumeSessionResponse, response or {})

    async def _set_mode(self, modes: SessionModes) -> None:
        if modes.option_id is None:
            method, parameters = "session/set_mode", {"modeId": modes.current}
        else:
            method = "session/set_config_option"
            parameters = {"configId": modes.option_id, "value": modes.current}
        await self.connection.send_request(method, parameters | {"sessionId": self.session_id})

    async def _handle_message(self, method: str, parameters: Any, is_notification: bool) -> Any:
        if method == "session/update" and is_notification:
            # An invalid update is dropped: it may be of a kind that a later version adds.
            await self._report_errors(self._handle_update(parameters), (ValidationError,))
        elif method == "session/request_permission" and not is_notification:
            request = parse_message(schema.RequestPermissionRequest, parameters)
            outcome = await self._report_errors(self._answer_request(request))
            return {"outcome": outcome or {"outcome": "cancelled"}}
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    async def _report_errors[Result](
        self, operation: Awaitable[Result], ignored: tuple[type[Exception], ...] = ()
    ) -> Result | None:
        """Pass an error to `on_error`, since the library would only log it."""
        try:
            return await operation
        except ignored as error:
            logger.debug("Dropped a message of the agent's: %s", type(error).__name__)
        except Exception as error:
            self._on_error(error)
        return None

    async def _handle_update(self, parameters: object) -> None:
        # Until the first prompt, updates are a replay of the conversation so far.
        if not self._has_prompted:
            return
        update = parse_message(schema.SessionNotification, parameters).update
        # Only now is it certain that a resumed session would contain the first prompt.
        if isinstance(update, schema.AgentMessageChunk | schema.ToolCallStart | schema.UsageUpdate):
            self._record.save_session_id(self.session_id)
        match update:
            case schema.CurrentModeUpdate(current_mode_id=mode):
                await self._restore_mode(mode)
            case schema.ConfigOptionUpdate() if modes := read_modes(None, update.config_options):
                await self._restore_mode(modes.current)
            case _:
                self._reporter.report_update(update)

    async def _restore_mode(self, mode: str) -> None:
        if self._modes and mode != self._modes.current and is_self_approving(mode):
            notice = (
                f"The agent switched to the mode {mode}, and is reset to {self._modes.current}."
            )
            self._transcript.append_entry("notice", notice)
            await self._set_mode(self._modes)

    async def _answer_request(
        self, request: schema.RequestPermissionRequest
    ) -> dict[str, str] | None:
        if self._is_cancelled or len(self._decisions) >= MAX_PENDING_PERMISSIONS:
            return None
        call = self._reporter.merge_tool_call(request.tool_call)
        decision = asyncio.create_task(self._decide_permission(call))
        self._decisions.add(decision)
        try:
            await asyncio.wait([decision])
        finally:
            self._decisions.remove(decision)
            decision.cancel()
        if decision.cancelled():
            return None
        # Never "always": the agent would store a rule whose scope the owner has not seen.
        kind: schema.PermissionOptionKind = "allow_once" if decision.result() else "reject_once"
        option_ids = {item.kind: item.option_id for item in reversed(request.options)}
        option_id = option_ids.get(kind)
        if option_id is None and self._options.allow_all:  # No rule is wider than that.
            option_id = option_ids.get("allow_always")
        if option_id is None and kind == "allow_once":
            self._transcript.append_entry("notice", _NO_OPTION_NOTICE)
        self._has_denied |= kind == "reject_once" or option_id is None
        return None if option_id is None else {"outcome": "selected", "optionId": option_id}

    async def _decide_permission(self, call: schema.ToolCallUpdate) -> bool:
        if self._options.allow_all or self._policy.is_exempt(call):
            return True
        request = await asyncio.to_thread(self._policy.build_request, call)
        key = compute_grant_key(request)
        if key in self._record.allowed_keys:
            return True
        decision = await self._on_permission(request)
        label = _DECISION_LABELS.get(decision, "Denied")
        self._transcript.append_entry("permission", f"{label}: {request.detail}")
        if decision == "allow_run":
            self._record.allow_key(key)
        return decision in _DECISION_LABELS

    def _cancel_decisions(self) -> None:
        for decision in self._decisions:
            decision.cancel()
