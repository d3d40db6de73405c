"""A scripted coding agent that speaks the Agent Client Protocol: coding_agent.py STEP_SECONDS

It follows the script in `scenario/runs` whose objective is in its first prompt. It imports nothing
from missiondeck, because its sandbox may show only this directory of a source checkout.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, stdio_streams
from acp.connection import Connection

type JsonObject = dict[str, Any]

_SCRIPT_DIRECTORY = Path(__file__).with_name("scenario") / "runs"
_SESSION_ID = "demo"
_TODO_FILE = Path("TODO.md")
_COMMENT_PATTERN = re.compile(r"^([\w/]+\.\w+):(\d+)(?:-(\d+))?: (.*)", re.MULTILINE)
_OWNER_INPUT_PATTERN = re.compile(r"^The owner .*\n\n(.+)", re.MULTILINE)
_PERMISSION_OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")
]
# The reported usage is scripted too.
_TOKENS_PER_STEP = 2400
_DOLLARS_PER_STEP = 0.02


class CodingAgent:
    connection: Connection

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._cancel_event = asyncio.Event()
        # The supervisor ends this process at each submission, and resumes it with this directory.
        self._state_path = Path(os.environ["MISSIONDECK_AGENT_STATE"], "progress.json")
        self._state: JsonObject = {}
        self._step_count = 0

    async def handle_message(self, method: str, parameters: Any, is_notification: bool) -> Any:
        match method:
            case "initialize":
                capabilities: JsonObject = {"sessionCapabilities": {"resume": {}}}
                return {"protocolVersion": PROTOCOL_VERSION, "agentCapabilities": capabilities}
            case "session/new" | "session/resume":
                return {"sessionId": _SESSION_ID}
            case "session/prompt":
                return await self._run_turn(parameters["prompt"][0]["text"])
            case "session/cancel":
                self._cancel_event.set()
            case _ if not is_notification:
                raise RequestError.method_not_found(method)
        return None

    async def _run_turn(self, prompt: str) -> JsonObject:
        self._cancel_event.clear()
        self._load_state(prompt)
        first_step_count, steps = self._step_count, self._state["steps"]
        if self._state["index"] == len(steps):
            # One turn applies all of a change request, so that a cancellation cannot split it.
            for step in _plan_response(prompt, self._state["fixes"]):
                await self._run_step(step)
        for step in steps[self._state["index"] :]:
            await self._send_plan()
            await self._run_step(step)
            if self._cancel_event.is_set():
                return {"stopReason": "cancelled"}
            self._state["index"] += 1
            self._state_path.write_text(json.dumps(self._state))
            if step.get("ends_turn"):
                break
        token_count = (self._step_count - first_step_count) * _TOKENS_PER_STEP
        usage = {"inputTokens": token_count, "outputTokens": 0, "totalTokens": token_count}
        return {"stopReason": "end_turn", "usage": usage}

    def _load_state(self, prompt: str) -> None:
        if not self._state_path.exists():
            scripts = (tomllib.loads(p.read_text("utf-8")) for p in _SCRIPT_DIRECTORY.iterdir())
            script = next((entry for entry in scripts if entry["objective"] in prompt), {})
            self._state_path.write_text(json.dumps({"index": 0, "steps": [], "fixes": []} | script))
        self._state = json.loads(self._state_path.read_text())

    async def _run_step(self, step: JsonObject) -> None:
        await asyncio.sleep(self._step_seconds)
        for edit in step.get("edits", ()):
            call = await self._start_tool_call("edit", f"Edit {edit['file']}")
            _apply_edit(edit)
            await self._send_update("tool_call_update", status="completed", **call)
        if command := step.get("command"):
            await self._run_command(command)
        if text := step.get("say"):  # Last, because the final message is the summary.
            content = {"type": "text", "text": f"{text}\n"}
            await self._send_update("agent_message_chunk", content=content)
        self._step_count += 1
        cost = {"amount": self._step_count * _DOLLARS_PER_STEP, "currency": "USD"}
        await self._send_update("usage_update", used=_TOKENS_PER_STEP, size=200_000, cost=cost)

    async def _run_command(self, command: str) -> None:
        call = await self._start_tool_call("execute", command, rawInput={"command": command})
        request = {"sessionId": _SESSION_ID, "toolCall": call, "options": _PERMISSION_OPTIONS}
        response = await self.connection.send_request("session/request_permission", request)
        exit_code, output = 1, "Denied."
        if response["outcome"].get("optionId") == "allow_once":
            exit_code, output = await asyncio.to_thread(subprocess.getstatusoutput, command)
        status = "failed" if exit_code else "completed"
        await self._send_update("tool_call_update", status=status, rawOutput=output, **call)

    async def _start_tool_call(self, kind: str, title: str, **fields: object) -> dict[str, str]:
        call = {"toolCallId": os.urandom(8).hex()}
        await self._send_update(
            "tool_call", kind=kind, title=title, status="in_progress", **call, **fields
        )
        return call

    async def _send_plan(self) -> None:
        current_index = self._state["index"]
        statuses = ["completed"] * current_index + ["in_progress"]
        statuses += ["pending"] * len(self._state["steps"])
        entries = [
            {"content": step["task"], "priority": "medium", "status": status}
            for step, status in zip(self._state["steps"], statuses, strict=False)
            if "task" in step
        ]
        await self._send_update("plan", entries=entries)

    async def _send_update(self, name: str, /, **fields: object) -> None:
        parameters = {"sessionId": _SESSION_ID, "update": {"sessionUpdate": name, **fields}}
        await self.connection.send_notification("session/update", parameters)


def _plan_response(prompt: str, fixes: list[JsonObject]) -> list[JsonObject]:
    """Return the steps that answer a prompt for which the script has no steps left."""
    open_fixes = [fix for fix in fixes if fix["line"] in _read_lines(fix["edits"][0]["file"])]
    comments = _COMMENT_PATTERN.findall(prompt)
    steps, matched_fixes = [], []
    for path, first, last, text in comments:
        lines = _read_lines(path)[int(first) - 1 : int(last or first)]
        if fix := next((fix for fix in open_fixes if fix["line"] in lines), None):
            matched_fixes += [] if fix in matched_fixes else [fix]
        elif lines:
            message = f"My script has no fix for {path}:{first}, so I marked that line."
            edit = {"file": path, "line_number": int(first), "new": f"# TODO: {text}"}
            steps.append({"say": message, "edits": [edit]})
    # The fixes come last, because they change line numbers.
    if steps := (steps + matched_fixes) or open_fixes[:1]:
        return steps
    request = (_OWNER_INPUT_PATTERN.findall(prompt) or prompt.splitlines())[0]
    message = f"I am the demo's scripted agent, so I can only add this to {_TODO_FILE}."
    return [{"say": message, "edits": [{"file": str(_TODO_FILE), "new": f"- {request}\n"}]}]


def _read_lines(path: str) -> list[str]:
    is_inside = Path(path).is_file() and Path(path).resolve().is_relative_to(Path.cwd())
    return Path(path).read_text("utf-8").split("\n") if is_inside else []


def _apply_edit(edit: JsonObject) -> None:
    """Replace `old` with `new`, or else append `new` to line `line_number` or to the file."""
    lines, new_text = _read_lines(edit["file"]), edit["new"]
    text = "\n".join(lines)
    if line_number := edit.get("line_number"):
        lines[line_number - 1] += f"  {new_text}"
        text = "\n".join(lines)
    elif new_text not in text:  # An interrupted step is repeated.
        text = text.replace(edit["old"], new_text) if "old" in edit else text + new_text
    Path(edit["file"]).write_text(text, "utf-8")


async def serve_client(step_seconds: float) -> None:
    reader, writer = await stdio_streams()
    agent = CodingAgent(step_seconds)
    agent.connection = Connection(agent.handle_message, writer, reader, listening=False)
    async with agent.connection:
        await agent.connection.main_loop()


if __name__ == "__main__":
    asyncio.run(serve_client(float(sys.argv[1])))
