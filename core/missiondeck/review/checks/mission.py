"""Checks of a Mission's state, WorkItems, children, criteria and deadlines."""

from collections.abc import Iterator

from missiondeck.common import timestamps
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.review_record import ReviewRecord, list_effective_work
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.storage.interface import BlobStore
from missiondeck.review.checks.model import Cause, Check, build_hard_check, build_waivable_check
from missiondeck.review.scope import ReviewScope, resolve_review_record
from missiondeck.text import format_count


def check_state(view: MissionView) -> Iterator[Check]:
    """Yield the `state` check, and the `forged` check if the stored Approval is forged."""
    mission = view.mission
    defect = _find_state_defect(mission)
    causes = [Cause(defect, "mission", mission.id)] if defect else []
    yield build_hard_check("state", causes, f"submitted at revision {mission.revision}")
    if view.approval_status == "forged":
        cause = Cause("the store holds a forged Approval; run audit", "mission", mission.id)
        yield build_waivable_check("forged", [cause], fingerprint_data=mission.approval)


def check_work(view: MissionView) -> Check:
    verified_count, total_count = WorkGraph(view.work_items).progress
    causes = (
        Cause(f"{item.name} is {item.state}", "work", item.id)
        for item in view.work_items
        if item.state in UNRESOLVED_WORK_STATES
    )
    go_detail = f"{verified_count} of {format_count(total_count, 'WorkItem')} verified"
    return build_hard_check("work", causes, go_detail)


def check_children(scope: ReviewScope) -> Iterator[Check]:
    """Yield the `children` check, unless the Mission has no children."""
    if not scope.children:
        return
    causes = []
    for child in scope.children:
        is_forged = child.approval_status == "forged"
        if is_forged or child.mission.is_live:
            state = "forged" if is_forged else child.mission.state.replace("_", " ")
            causes.append(Cause(f"{child.mission.title} is {state}", "mission", child.mission.id))
    if scope.source.workspace:
        causes += _find_edited_children(scope)
    approved_count = sum(child.mission.state == "approved" for child in scope.children)
    go_detail = f"{approved_count} of {len(scope.children)} approved, none live"
    yield build_hard_check("children", causes, go_detail)


def check_criteria(record: ReviewRecord) -> Check:
    causes = []
    for criterion in record.criteria:
        all_evidence = record.list_evidence(criterion)
        passing = [evidence for evidence in all_evidence if evidence.result == "passed"]
        has_failure = any(evidence.result == "failed" for evidence in all_evidence)
        if has_failure or not passing:
            defect = "failing Evidence" if has_failure else "no Evidence"
            text = f"{defect} for “{criterion.description}”"
            causes.append(Cause(text, "criterion", criterion.criterion_id))
    go_detail = f"Evidence for all {len(record.criteria)}"
    if self_reported_count := record.count_self_reported_criteria():
        go_detail += f" · {self_reported_count} self-reported"
    return build_waivable_check("criteria", causes, go_detail)


def check_deadlines(view: MissionView, now: str) -> Iterator[Check]:
    """Yield the `deadline` check, if the Mission has a deadline or a WorkItem missed its own."""
    mission, causes = view.mission, []
    if mission.deadline < (now if mission.is_live else mission.state_changed_at):
        causes.append(Cause(f"missed the deadline, {mission.deadline}", "mission", mission.id))
    causes += (
        Cause(f"{item.name} was verified after its deadline", "work", item.id)
        for item in list_effective_work(view.work_items)
        if item.deadline < min(item.state_changed_at, mission.deadline)
    )
    if causes or mission.deadline != timestamps.NEVER:
        yield build_waivable_check("deadline", causes, f"due {mission.deadline[:10]}")


def _find_state_defect(mission: Mission) -> str | None:
    if mission.state != "awaiting_approval" or mission.submission is None:
        return "not submitted yet" if mission.is_live else f"already {mission.state}"
    if mission.submission.revision != mission.revision:
        return f"changed since its submission at revision {mission.submission.revision}"
    return None


def _find_edited_children(scope: ReviewScope) -> Iterator[Cause]:
    """Yield a cause for each child whose stored state differs from its approved record.

    That state selects the change sources to check, so an edit to it could hide drift.
    """
    children_by_id = {child.mission.id: child for child in scope.children}
    for view in (scope.view, *scope.children):
        for item in view.work_items:
            if not item.child_id or item.state != "verified":
                continue
            child = children_by_id.get(item.child_id)
            if child is None or not _is_unchanged_child(scope.source.blobs, child, item):
                title = child.mission.title if child else item.child_id
                text = f"{title} differs from what was approved; run audit"
                yield Cause(text, "mission", item.child_id)


def _is_unchanged_child(blobs: BlobStore, child: MissionView, parent_item: WorkItem) -> bool:
    submission = child.mission.submission
    if submission is None or child.mission.state != "approved":
        return False
    if all(artifact.hash != submission.record_hash for artifact in parent_item.artifacts):
        return False
    _, record_defect = resolve_review_record(blobs, child)
    return record_defect is None
