"""`missiondeck mission`."""

import click

from missiondeck_console.cli.mission import (
    answer,
    archive,
    extend,
    marks,
    owner_commands,
    read_commands,
)


@click.group(
    "mission",
    commands=[
        read_commands.list_missions,
        read_commands.show_mission,
        read_commands.list_events,
        read_commands.list_messages,
        marks.mark_file,
        owner_commands.create_mission,
        owner_commands.post_directive,
        answer.answer_question,
        owner_commands.redact_message,
        owner_commands.grant_execution,
        extend.extend_mission,
        owner_commands.replace_coordinator,
        owner_commands.cancel_mission,
        archive.archive_missions,
    ],
)
def mission_group() -> None:
    """Inspect Missions, and act on them as their owner.

    MISSION is a Mission's id, its short id or its title.

    \b
    Examples:
      missiondeck mission create mission.toml
      missiondeck mission show 3fa9c1d2
    """
