"""The shell commands that approve a review and verify its Approval."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from missiondeck.bridge.approval_copies import get_approval_path
from missiondeck.common.app_dirs import HOME_VARIABLE
from missiondeck.git.manifest import GitManifest
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.protocol import ids
from missiondeck.review.changes.acp_folder import list_reviewed_folders
from missiondeck.review.poll import Review


def build_approve_command(review: Review) -> list[str]:
    """Return the lines of one command that signs exactly `review`."""
    short_id = ids.shorten_id(review.view.mission.id)
    arguments = ["missiondeck", "approve", short_id, "--revision", str(review.revision)]
    lines = [shlex.join([*arguments, *review.source.cli_arguments]), f"--digest {review.digest}"]
    lines += (f"--waive '{check.id}=REASON'" for check in review.checks if not check.go)
    return [*(f"{line} \\" for line in lines[:-1]), lines[-1]]


def find_program() -> str:
    """Return the name of this program, or its path if it is not on the PATH."""
    name = "missiondeck"
    return name if shutil.which(name) else str(Path(sys.executable).with_name(name))


def format_commit_range(mission: Mission, manifest: GitManifest) -> str:
    """Return the range from the base of the approved commit to the tip of its target branch."""
    return f"{(manifest.base or '')[:12]}..{(mission.git and mission.git.target) or 'HEAD'}"


def build_verify_commands(review: Review) -> list[str]:
    """Return the commands that verify the Approval's file from any terminal, if it exists."""
    workspace, mission = review.source.workspace, review.view.mission
    if workspace is None or review.view.approval_status is None or mission.state != "approved":
        return []
    approval_path = get_approval_path(workspace, mission.id)
    if not approval_path.is_file():
        return []
    program = find_program()
    key_command = f"{shlex.quote(program)} key > owner.pub"
    if home := os.environ.get(HOME_VARIABLE):
        key_command = f"{HOME_VARIABLE}={shlex.quote(os.path.abspath(home))} {key_command}"
    relative_path = os.path.relpath(approval_path, workspace.root)
    arguments = [program, "verify", relative_path, "--owner-key", "owner.pub"]
    if (manifest := review.manifest) and mission.git:
        arguments[2:3] = ["--range", format_commit_range(mission, manifest)]
    folders = [folder for folder in list_reviewed_folders(review.change_sources) if folder.path]
    if len(folders) == 1 and not manifest:
        arguments += ["--against", folders[0].link.path]
    return [shlex.join(["cd", str(workspace.root)]), key_command, shlex.join(arguments)]
