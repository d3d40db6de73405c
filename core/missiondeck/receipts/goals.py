"""What the receipt rules need to know about the Mission that a goal hash belongs to."""

from typing import NamedTuple


class MissionGoal(NamedTuple):
    goal_hash: str
    # The directory against which proof paths resolve.
    project_root: str
    # The name and registration time, in Unix seconds, of each Agent that was never in the Group.
    non_members: tuple[tuple[str, int], ...]
    # The fingerprints of the `needs_human` statuses that are stored as questions.
    recorded_origins: tuple[str, ...]
    # Whether the owner has approved or cancelled the root Mission.
    is_closed: bool
    # Whether an Approval is still to cover the Mission's work.
    awaits_review: bool
    # Whether the Mission is archived, in which case its generated receipts are not indexed.
    is_archived: bool = False
