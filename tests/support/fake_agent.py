"""A scripted coding agent: a process that speaks the Agent Client Protocol on stdio.

It uses only the standard library, so that it starts quickly and runs in any sandbox.
"""

import json
import os
import queue
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

_ERRORS = {
    "auth": {"code": -32000, "message": "Authentication required"},
    "rate_limit": {"code": -32603, "message": "Internal error: 429 Too Many Requests"},
    "error": {"code": -32603, "message": "Internal error", "data": {"details": "model not found"}},
}
_PERMISSION_KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


def write_fake_agent(directory, turns, **options):
    """Return the command of an agent that answers each prompt with the next list of steps.

    `FakeAgent.run_step` defines the steps. In their strings, `{prompt}` is the current prompt,
    `{output}` the last tool's output, and `{{REGEX}}` the last match in all prompts and outputs.
    `{time}` is the Unix time.
    The options are `logged_in`, `resume` ("resume", "load" or None), `modes` and `banner`.
    """
    directory = Path(directory) / f"fake-agent-{os.urandom(4).hex()}"
    directory.mkdir(parents=True)
    (directory / "script.json").write_text(json.dumps({"turns": turns, **options}))
    program = directory / "fake-agent"
    source = Path(__file__).read_text()
    program.write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{source}")
    program.chmod(0o755)
    return shlex.join([str(program), str(directory / "script.json")])


class RequestFailedError(Exception):
    pass


class FakeAgent:
    def __init__(self, script):
        self.script = script
        self.state_directory = Path(os.environ["MISSIONDECK_AGENT_STATE"])
        self.requests, self.responses = queue.Queue(), queue.Queue()
        self.cancelled = threading.Event()
        self.modes = script.get("modes", ["auto", "default"])
        self.mode = self.modes[0]
        self.session_id, self.mcp_servers, self.mcp_process = None, [], None
        self.prompt = self.output = self.history = ""
        self.result = {}

    def serve(self):
        if banner := self.script.get("banner"):
            print(banner, flush=True)
        threading.Thread(target=self.answer_requests, daemon=True).start()
        for message in map(json.loads, sys.stdin):
            method = message.get("method")
            if method is None:
                self.responses.put(message)
            elif method == "session/cancel":
                self.cancelled.set()
            elif method == "session/set_mode":
                self.mode = message["params"]["modeId"]
                self.send_message(id=message["id"], result={})
            elif "id" in message:
                self.cancelled.clear()
                self.requests.put(message)
        if self.script.get("ignores_eof"):
            time.sleep(600)
        os._exit(0)

    def answer_requests(self):
        while request := self.requests.get():
            try:
                result = self.handle_request(request["method"], request["params"])
                self.send_message(id=request["id"], result=result)
            except RequestFailedError as error:
                self.send_message(id=request["id"], error=error.args[0])
            except Exception as error:
                self.send_message(id=request["id"], error={"code": -32603, "message": repr(error)})

    def handle_request(self, method, parameters):
        if method == "initialize":
            resume = self.script.get("resume", "resume")
            capabilities = {
                "loadSession": resume == "load",
                "sessionCapabilities": {"resume": {}} if resume == "resume" else {},
            }
            return {"protocolVersion": 1, "agentCapabilities": capabilities}
        if method == "session/prompt":
            return self.run_turn(parameters["prompt"][0]["text"])
        if not self.script.get("logged_in", True):
            raise RequestFailedError(_ERRORS["auth"])
        self.mcp_servers = parameters["mcpServers"]
        self.session_id = parameters.get("sessionId") or os.urandom(8).hex()
        session_path = self.state_directory / f"session-{self.session_id}"
        if method != "session/new" and not session_path.exists():
            raise RequestFailedError({"code": -32002, "message": "Resource not found"})
        session_path.touch()
        if method == "session/load":
            self.send_text("agent_message_chunk", "A replayed message.")
        available = [{"id": mode, "name": mode} for mode in self.modes]
        modes = {"currentModeId": self.mode, "availableModes": available}
        return {"sessionId": self.session_id, "modes": modes}

    def run_turn(self, prompt):
        self.prompt, self.history = prompt, f"{self.history}\n{prompt}"
        index_path = self.state_directory / "turn_index"
        index = int(index_path.read_text()) if index_path.exists() else 0
        index_path.write_text(str(index + 1))
        turns = self.script["turns"]
        self.result = {"stopReason": "end_turn"}
        for step in turns[index] if index < len(turns) else [{"say": "Done."}]:
            self.run_step(self.expand_placeholders(step))
            if self.cancelled.is_set():
                return self.result | {"stopReason": "cancelled"}
        return self.result

    def run_step(self, step):  # noqa: C901
        match step:
            case {"say": text}:
                self.send_text("agent_message_chunk", text)
            case {"think": text}:
                self.send_text("agent_thought_chunk", text)
            case {"write": path, "text": text}:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_text(text)
            case {"shell": command} | {"ask": command}:
                call = {"kind": "execute", "title": command, "rawInput": {"command": command}}
                self.call_tool(call, "ask" in step, lambda: subprocess.getoutput(command))
            case {"edit": path, "text": text}:
                old_text = Path(path).read_text() if Path(path).exists() else None
                diff = {"path": os.path.abspath(path), "oldText": old_text, "newText": text}
                call = {"kind": "edit", "title": f"Edit {path}", "content": [diff]}
                diff["type"] = "diff"
                self.call_tool(call, True, lambda: self.run_step({"write": path, "text": text}))
            case {"mcp": name, "arguments": arguments}:
                call = {"title": name, "name": f"mcp__missiondeck__{name}", "rawInput": arguments}
                self.call_tool(call, True, lambda: self.call_mcp_tool(name, arguments))
            case {"tool": call}:
                self.call_tool(call, True, lambda: "allowed")
            case {"plan": texts}:
                entries = [{"content": t, "priority": "high", "status": "pending"} for t in texts]
                self.send_update(sessionUpdate="plan", entries=entries)
            case {"usage": [inputs, outputs]}:
                usage = {"inputTokens": inputs, "outputTokens": outputs}
                self.result["usage"] = usage | {"totalTokens": inputs + outputs}
            case {"cost": amount}:
                cost = {"amount": amount, "currency": "USD"}
                self.send_update(sessionUpdate="usage_update", used=1, size=100, cost=cost)
            case {"update": update}:
                self.send_update(**update)
            case {"result": result}:
                self.result |= result
            case {"mode": mode}:
                self.mode = mode
                self.send_update(sessionUpdate="current_mode_update", currentModeId=mode)
            case {"print": line}:
                print(line, flush=True)
            case {"sleep": seconds}:
                self.cancelled.wait(seconds)
            case {"wait_for": path}:
                while not os.path.exists(path) and not self.cancelled.wait(0.02):
                    pass
            case {"fault": name}:
                self.cause_fault(name)
            case _:
                raise ValueError(f"Unknown step {step}")

    def cause_fault(self, name):
        if name in _ERRORS:
            raise RequestFailedError(_ERRORS[name])
        if name == "crash":
            print("fatal: out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        if name == "invalid_json":
            print('{"jsonrpc": "2.0", "id": ', flush=True)
        while name == "flood":
            self.send_text("agent_message_chunk", "flood " * 20_000)
        while name == "flood_messages":
            self.send_text("agent_thought_chunk", "x")
        while name in ("flood_line", "flood_stderr"):
            os.write(1 if name == "flood_line" else 2, b"x" * 65536)
        time.sleep(600)

    def call_tool(self, call, needs_permission, run_tool):
        identity = {"toolCallId": os.urandom(8).hex()}
        self.send_update(sessionUpdate="tool_call", status="in_progress", **identity, **call)
        is_allowed = not needs_permission or self.mode == "auto"
        if not is_allowed:
            kinds = self.script.get("permission_kinds", _PERMISSION_KINDS)
            options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
            parameters = {"sessionId": self.session_id, "toolCall": identity, "options": options}
            self.send_message(id=0, method="session/request_permission", params=parameters)
            option_id = self.responses.get()["result"]["outcome"].get("optionId")
            is_allowed = option_id == ("allow_once" if "allow_once" in kinds else "allow_always")
        self.output = (run_tool() or "") if is_allowed else "denied"
        self.history += f"\n{self.output}"
        status = "completed" if is_allowed else "failed"
        update = {"status": status, "rawOutput": self.output, **identity}
        self.send_update(sessionUpdate="tool_call_update", **update)

    def call_mcp_tool(self, name, arguments):
        if self.mcp_process is None:
            [server] = self.mcp_servers
            self.mcp_process = subprocess.Popen(
                [server["command"], *server["args"]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            client = {"name": "fake", "version": "1"}
            parameters = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
            self.send_mcp_message(id=0, method="initialize", params=parameters)
            self.send_mcp_message(method="notifications/initialized")
        parameters = {"name": name, "arguments": arguments}
        response = self.send_mcp_message(id=1, method="tools/call", params=parameters)
        return response["result"]["content"][0]["text"]

    def send_mcp_message(self, **fields):
        print(json.dumps({"jsonrpc": "2.0", **fields}), file=self.mcp_process.stdin, flush=True)
        return json.loads(self.mcp_process.stdout.readline()) if "id" in fields else None

    def expand_placeholders(self, value):
        if isinstance(value, dict):
            return {key: self.expand_placeholders(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand_placeholders(item) for item in value]
        if not isinstance(value, str):
            return value

        def expand_match(match):
            if match[1]:
                return {"prompt": self.prompt, "output": self.output, "time": str(time.time())}[
                    match[1]
                ]
            return (re.findall(match[2], self.history) or [match[0]])[-1]

        return re.sub(r"\{(prompt|output|time)\}|\{\{(.+?)\}\}", expand_match, value)

    def send_text(self, kind, text):
        self.send_update(sessionUpdate=kind, content={"type": "text", "text": text})

    def send_update(self, **update):
        parameters = {"sessionId": self.session_id, "update": update}
        self.send_message(method="session/update", params=parameters)

    def send_message(self, **fields):
        sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    FakeAgent(json.loads(Path(sys.argv[1]).read_text())).serve()
