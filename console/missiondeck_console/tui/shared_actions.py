"""Actions that more than one screen package binds."""

from missiondeck_console.tui.actions import Action

COPY = Action("copy", "copy", "y", "Copy the id, hash or path", in_footer=False)
EDIT = Action("document.edit", "edit", "e", "Open in $EDITOR", is_write=True)
CREATE_COLLABORATION = Action(
    "collaboration.create", "new", "n", "Create a collaboration", is_write=True
)
CHECK_LOG = Action("mission.check-log", "log", "L", "Follow the log of the running check")
START_RUN = Action("run.start", "new run", "n", "Start a coding agent on a task", is_write=True)

PREVIOUS_STEP = Action("step.previous", "earlier", "left h", "Select the previous event")
NEXT_STEP = Action("step.next", "later", "right l", "Select the next event")
FOLLOW_LIVE = Action("step.live", "live", "L", "Select the latest event and follow new ones")
GO_TO_SEQ = Action("step.seq", "go to seq", "#", in_footer=False)
