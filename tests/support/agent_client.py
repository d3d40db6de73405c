"""An `AgentClient` in a real worktree, which records updates and answers permission requests."""

import asyncio
from contextlib import suppress
from copy import replace

import psutil
import pytest

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.transcripts import TranscriptReader, join_messages
from missiondeck.sandbox.launcher import get_sandbox_kind
from missiondeck.supervisor.agent_client.client import AgentClient, ClientOptions
from missiondeck.supervisor.agent_client.presets import resolve_program
from tests.support.fake_agent import write_fake_agent
from tests.support.git import GitProject

requires_bubblewrap = pytest.mark.skipif(
    get_sandbox_kind() != "bubblewrap", reason="bubblewrap cannot run here"
)


class ClientHarness:
    def __init__(self, directory):
        self.directory = directory
        self.project = GitProject(directory / "project")
        self.project.commit_files({"app.py": "VERSION = 1\n", ".gitignore": ".venv/\n"})
        self.worktree = get_data_directory() / "worktrees" / "one"
        self.project.run("worktree", "add", "--quiet", "--detach", self.worktree)
        self.options = ClientOptions(
            program=resolve_program("claude"),
            worktree=self.worktree,
            project_root=self.project.root,
            store_directory=self.project.root / ".git/missiondeck/workspace",
            directory=get_data_directory() / "runs" / "one",
        )
        self.options.store_directory.mkdir(parents=True)
        self.clients, self.updates, self.requests = [], [], []
        # The answers to the next requests. A request without an answer waits.
        self.decisions = []

    def set_options(self, **changes):
        self.options = replace(self.options, **changes)

    def set_script(self, *turns, **options):
        command = write_fake_agent(self.directory, turns, **options)
        self.set_options(program=resolve_program(command=command))

    async def start_client(self):
        client = AgentClient(self.options, self.updates.append, self.answer_request)
        self.clients.append(client)
        await client.start()
        return client

    async def run_steps(self, *steps):
        """Run one turn of `steps` in a new client, and return its last message."""
        self.set_script(steps)
        return (await (await self.start_client()).prompt("Start.")).message

    async def run_shell(self, command):
        return await self.run_steps({"shell": command}, {"say": "{output}"})

    async def answer_request(self, request):
        self.requests.append(request)
        await wait_until(lambda: self.decisions)
        return self.decisions.pop(0)

    def list_updates(self, update_type):
        return [update for update in self.updates if isinstance(update, update_type)]

    def read_transcript(self):
        entries = join_messages(TranscriptReader(self.options.directory).read_new())
        return [(entry.kind, entry.text) for entry in entries]

    async def stop_clients(self):
        for client in self.clients:
            await client.stop()


async def wait_until(condition, timeout_seconds=30):
    async with asyncio.timeout(timeout_seconds):
        while not condition():
            await asyncio.sleep(0.01)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
