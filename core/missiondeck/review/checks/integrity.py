"""The check that the store matches what was signed."""

from missiondeck.missions.service.integrity.readers import is_verified_view
from missiondeck.review.checks.model import Cause, Check, build_hard_check
from missiondeck.review.scope import ReviewScope
lazy from missiondeck.missions.workspace import Workspace


def check_integrity(workspace: Workspace, scope: ReviewScope) -> list[Check]:
    """Return the `integrity` no-go if the tree, or what `scope` read of it, fails verification."""
    verifier, view, mission_id = workspace.verifier, scope.view, scope.view.mission.id
    faults = verifier.verify_mission(mission_id)
    if faults:
        texts = [faults[0].message, *(fault.cause for fault in faults[1:])]
    # An edit could be undone between the read of `scope` and the verification.
    elif view.mission.state == "awaiting_approval" and not is_verified_view(verifier, view):
        texts = ["The Mission changed while it was being read. Review it again"]
    else:
        return []
    return [build_hard_check("integrity", (Cause(text, "mission", mission_id) for text in texts))]
