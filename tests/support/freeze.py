"""Saves a workspace in the current format as a fixture: `python -m tests.support.freeze`.

It holds the demo's Missions, an approved folder, a change request, a redaction, review marks,
document history and a backup. Its keys are for tests only, with the passphrase `demo`.
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.store import DocumentHistory
from missiondeck.missions.storage.migrations import STORE_FORMAT
from tests.support.acp import build_folder
from tests.support.programs import run_cli_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
SUBMITTED_MISSION_TITLE = "Ship customer exports"
_STABLE_KEYS = (
    "title",
    "parent",
    "state",
    "approval",
    "revision",
    "eventCount",
    "workItems",
    "goalHash",
)


def run_signed(root, *arguments):
    return run_cli_json(*arguments, "--passphrase-stdin", cwd=root, stdin="demo")


def approve_mission(root, mission):
    review = run_cli_json("review", mission, cwd=root)
    hashes = [f"--artifact={entry['hash']}" for entry in review["artifacts"]]
    return run_signed(root, "approve", mission, "--revision", review["revision"], *hashes)


def read_missions(root):
    """Return the fields of each Mission that every later version must read identically."""
    return {
        row["id"]: {key: row[key] for key in _STABLE_KEYS}
        | {"messages": _read_message_texts(root, row["id"])}
        for row in run_cli_json("status", cwd=root)["missions"]
    }


def _read_message_texts(root, mission):
    messages = run_cli_json("mission", "messages", mission, cwd=root)["messages"]
    return [entry["text"] for entry in messages]


def _populate_workspace(root):
    run_cli_json("demo", "--dir", root, "--headless")
    os.environ["MISSIONDECK_HOME"] = str(root / "home")
    approved, reopened = (
        run_signed(root, "adopt", build_folder(root / name, objective=name).path)["mission"]
        for name in ("signed", "sent-back")
    )
    run_signed(root, "mission", "say", approved, "A secret")
    [message] = run_cli_json("mission", "messages", approved, cwd=root)["messages"]
    run_signed(root, "mission", "redact", approved, message["id"], "--reason", "It was a secret")
    approve_mission(root, approved)
    revision = run_cli_json("review", reopened, cwd=root)["revision"]
    run_signed(root, "request-changes", reopened, "--revision", revision, "--message", "Shorter")
    run_cli_json(
        "mission",
        "mark",
        SUBMITTED_MISSION_TITLE,
        "shop/exports.py",
        "--viewed",
        "--note",
        "Tidy",
        cwd=root,
    )
    with DocumentHistory() as history:
        history.record_versions(read_folder(root / "signed"))
    run_cli_json("export", root.parent / "backup", cwd=root)
    (root.parent / "expected.json").write_text(json.dumps(read_missions(root)))


def _filter_tar_member(member):
    # The last three name absolute paths, which do not exist where the fixture is unpacked.
    is_disposable = member.name.endswith(
        ("home/cache", "agents.log", "/worktrees", "data/runs", "home/config")
    )
    return None if is_disposable else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        _populate_workspace(Path(scratch, "project"))
        with tarfile.open(FIXTURES / f"format-{STORE_FORMAT.version}.tar.xz", "x:xz") as archive:
            archive.add(scratch, ".", filter=_filter_tar_member)
