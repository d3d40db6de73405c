"""Subprocesses that write to a workspace and print each write that the store acknowledges.

Run as `python -m tests.support.writers JOB ROOT ARGUMENTS…`.
"""

import os
import subprocess
import sys
from io import BytesIO
from itertools import count
from pathlib import Path

from missiondeck.missions.owner import Owner
from missiondeck.missions.workspace import Workspace
from tests.support.missions import PASSPHRASE, RawAgentClient, WorkspaceFixture


class ExistingWorkspaceFixture(WorkspaceFixture):
    """A `WorkspaceFixture` for an existing workspace."""

    def __init__(self, root):
        self.clock_offset_seconds = 0
        self.root = Path(root)
        self.workspace = Workspace(self.root)
        self.authority = self.workspace.authority
        self.owner = Owner.unlock(self.workspace, PASSPHRASE)


def start_writer(job, root, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", __name__, job, root, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def start_concurrent_writers(root, process_count, message_count):
    """Start one writer per Mission, release all at once, and return them by Mission id."""
    writers = [
        start_writer("post_messages", root, f"agent{index}", message_count)
        for index in range(process_count)
    ]
    missions = [writer.stdout.readline().strip() for writer in writers]
    for writer in writers:
        writer.stdin.close()
    return dict(zip(missions, writers, strict=True))


def post_messages(harness, name, message_count):
    agent = RawAgentClient(harness, name)
    mission_id = harness.create_mission(coordinator=name)
    _print_acknowledgement(mission_id)
    sys.stdin.read()
    for index in range(int(message_count)):
        agent.post_message(mission_id, str(index))
    _print_acknowledgement("done")


def complete_missions(harness):
    """Create and complete Missions in a loop until the process is killed."""
    harness.coordinator, harness.worker = (
        RawAgentClient(harness, os.urandom(6).hex()) for _ in range(2)
    )
    for index in count():
        mission_id = harness.create_mission(coordinator=harness.coordinator.name)
        _print_acknowledgement("created", mission_id)
        _print_acknowledgement(
            "said", mission_id, harness.coordinator.post_message(mission_id, str(index))
        )
        _print_acknowledgement(
            "stored", harness.workspace.blobs.put_blob(BytesIO(os.urandom(1_100_000)))[0]
        )
        harness.create_verified_work(mission_id, files={"result": os.urandom(1000)})
        harness.coordinator.submit_mission(mission_id)
        harness.approve_mission(mission_id)
        _print_acknowledgement("approved", mission_id)


def _print_acknowledgement(*fields):
    os.write(sys.stdout.fileno(), f"{' '.join(fields)}\n".encode())


if __name__ == "__main__":
    job, root, *arguments = sys.argv[1:]
    {"post_messages": post_messages, "churn": complete_missions}[job](
        ExistingWorkspaceFixture(root), *arguments
    )
