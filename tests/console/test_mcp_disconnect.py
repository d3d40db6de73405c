import json
import subprocess

from tests.support.programs import MISSIONDECK


def test_client_that_exits_before_the_reply_causes_no_internal_error(harness):
    client = {"name": "test", "version": "1"}
    parameters = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([MISSIONDECK, "mcp"], cwd=harness.workspace.root, **pipes) as server:
        server.stdout.close()
        server.stdin.write(json.dumps(request).encode() + b"\n")
        server.stdin.close()
        assert b"internal error" not in server.stderr.read()
        assert server.wait() == 0
