import asyncio
import json
import signal
from subprocess import PIPE

from tests.support.acp import build_folder
from tests.support.programs import MISSIONDECK


async def test_streams_changes_until_interrupted(tmp_path):
    async def read_until(predicate):
        lines = []
        while not (lines and predicate(lines[-1])):
            lines.append(json.loads(await asyncio.wait_for(process.stdout.readline(), 30)))
        return lines

    folder = build_folder(tmp_path, "reviewing")
    process = await asyncio.create_subprocess_exec(
        MISSIONDECK, "watch", "--json", tmp_path, stdout=PIPE, stderr=PIPE
    )
    try:
        initial_lines = await read_until(lambda line: line["change"] == "ready")
        assert [line["type"] for line in initial_lines] == ["collaboration", "inbox", None]
        folder.log_blocked_event()
        *_, alert = await read_until(lambda line: line["alert"])
        assert (alert["change"], alert["row"]["kind"]) == ("changed", "blocked")
    finally:
        process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert (process.returncode, errors.strip()) == (130, b"")
