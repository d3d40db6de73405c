"""Format running checks, and the steps that follow the approval of a commit."""

from missiondeck.bridge.git.checks import CheckProgress
from missiondeck.missions.domain.records import Mission
from missiondeck.review.merge import format_push_command
from missiondeck_console.presentation.lines import Line, make_field, make_line, make_log_lines


def format_check_heading(mission: Mission, command: str) -> Line:
    commands = [check.command for check in mission.checks]
    has_number = len(commands) > 1 and command in commands
    number = f" {commands.index(command) + 1} of {len(commands)}" if has_number else ""
    return make_line((f"◑ Running check{number}  ", "accent"), (command, "code"), wrap_indent=2)


def format_check_output(output: bytes) -> list[Line]:
    return make_log_lines(output.decode(errors="replace").rstrip("\n"))


def format_check_progress(mission: Mission, progress: CheckProgress, row_count: int) -> list[Line]:
    """Return a heading and exactly `row_count` lines of the log, so that the height is stable."""
    lines = [*format_check_output(progress.log_tail[-4000:])[-row_count:]]
    lines += [make_line()] * (row_count - len(lines))
    return [
        format_check_heading(mission, progress.command),
        *(make_line(("▏ ", "rule"), line, style="muted") for line in lines),
    ]


def format_merge_state(mission: Mission, is_merged: bool, merge_key: str) -> list[Line]:
    """Return whether the approved `mission` is on its target branch, and the next step."""
    if not (target := mission.git and mission.git.target):
        text = "It has no target branch. Run: missiondeck merge --into BRANCH"
        return [make_line(("▸ Not merged. ", "warn bold"), text)]
    if is_merged:
        return [make_line(("✓ ", "ok bold"), (f"Merged into {target}", "ok")), format_push(mission)]
    hint = make_line((merge_key, "key"), f" merges it into {target}.") if merge_key else ""
    return [make_line(("▸ Not merged yet. ", "warn bold"), hint)]


def format_push(mission: Mission) -> Line:
    assert mission.git and mission.git.target
    command = format_push_command(mission.id, mission.git.target)
    return make_field("  to push", ("$ ", "muted"), (command, "code"))
