import asyncio
import pickle
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from missiondeck.common.transcripts import MAX_FILE_BYTES
from missiondeck.supervisor.agent_client import client as client_module
from missiondeck.supervisor.agent_client import transport
from missiondeck.supervisor.agent_client.client import AgentClient
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.presets import resolve_program
from tests.support.agent_client import has_ended, wait_until
from tests.support.confinement import mount_small_tmpfs

pytestmark = pytest.mark.fault

# A child, and a daemon that has left the session and lost its parent.
_DAEMONIZE = (
    f"(sleep 600 &) >/dev/null 2>&1; {sys.executable} -c"
    ' \'import os; os.fork() or (os.setsid(), os.execvp("sleep", ["sleep", "600"]))\''
    " >/dev/null 2>&1"
)
_CLIENT_PROGRAM = """
import asyncio, pickle, sys
from missiondeck.supervisor.agent_client.client import AgentClient

async def main():
    client = AgentClient(pickle.load(sys.stdin.buffer), lambda update: None, None)
    await client.start()
    try:
        await client.prompt("Start.")
    except Exception as error:
        print(error.kind, error, flush=True)
        return
    print("ready", flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""


async def list_descendants():
    def count_sleepers():
        with suppress(psutil.NoSuchProcess):
            return [child.name() for child in psutil.Process().children(True)].count("sleep")

    await wait_until(lambda: count_sleepers() == 2)  # A child has its parent's name until `exec`.
    return psutil.Process().children(recursive=True)


@pytest.mark.parametrize(
    ("fault", "kind", "expected"),
    [
        ("crash", "crashed", "exit code 3: fatal: out of memory. Resume the run"),
        ("auth", "not_logged_in", "is not logged in: Authentication required. Log in"),
        ("rate_limit", "rate_limited", "429 Too Many Requests. Resume the run when"),
        ("error", "failed", "model not found"),
        ("invalid_json", "invalid_output", "sent invalid JSON"),
        ("flood", "flooded", "flooded its output"),
        ("flood_messages", "flooded", "flooded its output"),
        ("flood_stderr", "flooded", "flooded its output"),
        ("flood_line", "flooded", "wrote a line of over 16 MB"),
    ],
)
async def test_fault_names_its_cause_and_the_run_resumes(
    driver, monkeypatch, fault, kind, expected
):
    monkeypatch.setattr(transport, "MAX_WINDOW_BYTES", 8 * MAX_FILE_BYTES)
    monkeypatch.setattr(transport, "MAX_WINDOW_MESSAGES", 1000)
    with pytest.raises(AgentFaultError) as caught:
        await driver.run_steps({"shell": "touch work"}, {"fault": fault})
    assert caught.value.kind == kind
    assert expected in str(caught.value)
    assert caught.value.is_retryable == (kind != "not_logged_in")
    assert not psutil.pid_exists(driver.clients[0].pid)
    assert driver.read_transcript()[-1] == ("fault", str(caught.value))
    paths = driver.options.directory.glob("transcript*")
    assert sum(path.stat().st_size for path in paths) < 2.1 * MAX_FILE_BYTES

    client = await driver.start_client()
    assert client.is_resumed
    assert (await client.prompt("Continue.")).message == "Done."
    assert (driver.worktree / "work").exists()


@pytest.mark.parametrize(
    ("steps", "kind"), [([], "hung"), ([{"print": "not JSON"}], "invalid_output")]
)
async def test_silent_agent_is_ended(driver, steps, kind):
    driver.set_script([*steps, {"fault": "hang"}])
    driver.set_options(idle_timeout_seconds=0.9)
    client = await driver.start_client()
    with pytest.raises(AgentFaultError) as caught:
        await client.prompt("Start.")
    assert (caught.value.kind, client.is_running) == (kind, False)


@pytest.mark.parametrize(
    ("command", "kind", "expected"),
    [
        ("/absent/codex-acp", "not_installed", "`npm install -g @agentclientprotocol/codex-acp`"),
        ("sh -c absent-program", "not_installed", "absent-program"),
        ("sh -c 'echo Not logged in >&2; exit 1'", "not_logged_in", "Log in"),
        ("true", "crashed", "exit code 0"),
        ("yes", "invalid_output", "such as `y`"),
        ("""sh -c 'read _; echo {\\"id\\": 0, \\"result\\": 7}; cat'""", "invalid_output", "reply"),
    ],
)
async def test_program_that_does_not_start(driver, each_sandbox, command, kind, expected):
    driver.set_options(program=resolve_program(command=command))
    with pytest.raises(AgentFaultError) as caught:
        await driver.start_client()
    assert caught.value.kind == kind
    assert expected in str(caught.value)


async def test_agent_that_died_between_turns_is_a_crash(driver, each_sandbox):
    driver.set_script([{"shell": _DAEMONIZE}])
    client = await driver.start_client()
    await client.prompt("Start.")
    processes = await list_descendants()
    psutil.Process(client.pid).kill()
    await wait_until(lambda: all(map(has_ended, processes)) and not client.is_running)
    with pytest.raises(AgentFaultError, match=r"killed by signal 9|exit code 137"):
        await client.prompt("Start.")


async def test_stop_ends_the_whole_tree_of_an_agent_that_ignores_it(driver, each_sandbox):
    steps = [{"shell": _DAEMONIZE}, {"say": "Started."}, {"fault": "hang"}]
    driver.set_script(steps, ignores_eof=True)
    client = await driver.start_client()
    turn = asyncio.create_task(client.prompt("Start."))
    await wait_until(lambda: ("Started.",) in driver.updates)
    processes = await list_descendants()
    await asyncio.gather(client.stop(), client.stop())
    assert (await turn).stop_reason == "cancelled"
    await wait_until(lambda: all(map(has_ended, processes)))


async def test_crash_ends_the_whole_tree(driver, each_sandbox):
    driver.set_script([{"shell": _DAEMONIZE}], [{"fault": "crash"}])
    client = await driver.start_client()
    await client.prompt("Start.")
    processes = await list_descendants()
    with pytest.raises(AgentFaultError, match="exit code 3"):
        await client.prompt("Continue.")
    await wait_until(lambda: all(map(has_ended, processes)))


async def test_agent_that_ignores_a_cancellation_is_stopped(driver, monkeypatch):
    monkeypatch.setattr(client_module, "CANCEL_TIMEOUT_SECONDS", 0.1)
    driver.set_script([{"say": "Started."}, {"fault": "hang"}])
    client = await driver.start_client()
    turn = asyncio.create_task(client.prompt("Start."))
    await wait_until(lambda: driver.updates)
    await client.cancel()
    assert ((await turn).stop_reason, client.is_running) == ("cancelled", False)


async def test_stop_during_the_launch_leaves_no_process(driver):
    driver.set_script()
    client = AgentClient(driver.options, driver.updates.append, driver.answer_request)
    start = asyncio.create_task(client.start())
    await asyncio.sleep(0)
    await client.stop()
    await start
    assert not psutil.pid_exists(client.pid)
    assert (await client.prompt("Start.")).stop_reason == "cancelled"


async def test_no_process_survives_the_killed_parent(driver, each_sandbox):
    driver.set_script([{"shell": _DAEMONIZE}], ignores_eof=True)
    arguments = [sys.executable, "-c", _CLIENT_PROGRAM]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        try:
            parent.stdin.write(pickle.dumps(driver.options))
            parent.stdin.close()
            assert parent.stdout.readline() == b"ready\n"
            processes = await list_descendants()
        finally:
            parent.kill()
    await wait_until(lambda: all(map(has_ended, processes)))


async def test_full_disk_is_named(driver, tmp_path, without_bubblewrap):
    driver.set_script([{"say": "Text."}])
    with mount_small_tmpfs(tmp_path / "disk") as disk:
        # The fake agent's own state is on another disk.
        (disk.host_path / "state").symlink_to(tmp_path)
        disk.fill_space()
        driver.set_options(directory=disk.path)
        arguments = [*disk.command_prefix, sys.executable, "-c", _CLIENT_PROGRAM]
        output = subprocess.check_output(arguments, input=pickle.dumps(driver.options), timeout=60)
    assert output.startswith(b"disk_full")
    assert b"Free some disk space" in output
