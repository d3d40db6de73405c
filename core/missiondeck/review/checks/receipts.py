"""The check of the receipts under a Mission's goal, and of its questions to the owner."""

from collections.abc import Iterable, Sequence

from missiondeck.bridge.mission_goals import read_mission_goals, read_tree_views
from missiondeck.bridge.mission_receipts import scan_project_receipts
from missiondeck.bridge.questions import collect_open_questions
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.resolution.problems import ReceiptProblem
from missiondeck.review.checks.model import Cause, Check, build_waivable_check
from missiondeck.review.scope import ReviewScope
from missiondeck.text import format_count, format_excerpt

_MAX_QUESTION_LENGTH = 200


def check_receipts(
    workspace: Workspace, scope: ReviewScope, index: ReceiptIndex | None, *, is_read_only: bool
) -> Check:
    """Check the receipts that `scope` covers. Scan `workspace` if `index` is None.

    Unless `is_read_only`, store each new `needs_human` status, so that it outlives its file.
    """
    covered_views = scope.covered_views
    # An Agent can end a child Mission, so the questions of every descendant count.
    views = read_tree_views(workspace, covered_views)
    if index is None:
        index = scan_project_receipts(workspace, [view.mission.id for view in views])
    assessments = index.assess_goals(read_mission_goals(workspace, views))
    questions = collect_open_questions(workspace, views, assessments, is_read_only=is_read_only)
    covered = assessments[: len(covered_views)]
    problems = _deduplicate_problems(
        problem for entry in covered for problem in (*entry.problems, *entry.completion_problems)
    )
    goal_hashes = [view.mission.goal_hash for view in covered_views]
    check = _build_check(index, goal_hashes, questions, problems)
    mission = scope.view.mission
    if mission.state == "approved" and not _is_waived(mission, check):
        # A proof file may be moved or deleted by later work.
        problems = [problem for problem in problems if problem.kind != "unproven"]
        check = _build_check(index, goal_hashes, questions, problems)
    observed = _deduplicate_problems(problem for entry in covered for problem in entry.observations)
    return _add_observations(check, observed) if observed else check


def _build_check(
    index: ReceiptIndex,
    goal_hashes: list[str],
    questions: Iterable[Question],
    problems: Sequence[ReceiptProblem],
) -> Check:
    # Sorted by digest, so that the check's id is the same before and after they are stored.
    questions = sorted(questions, key=lambda question: question.id)
    causes = [_build_question_cause(index, question) for question in questions]
    causes += map(_build_problem_cause, problems)
    digests = [question.id for question in questions]
    if problems:
        digests += _list_untrusted_digests(index, goal_hashes)
        digests += (problem.receipt_copy.digest for problem in problems)
    trusted_count = sum(
        index.count_goal_receipts(goal_hash)["trusted"] for goal_hash in goal_hashes
    )
    return build_waivable_check(
        "receipts", causes, f"{trusted_count:,} trusted, none broken", digests
    )


def _deduplicate_problems(problems: Iterable[ReceiptProblem]) -> list[ReceiptProblem]:
    """Return `problems` without the repeats of one that affects several goals."""
    return list({problem[:2]: problem for problem in problems}.values())


def _build_question_cause(index: ReceiptIndex, question: Question) -> Cause:
    text = f"needs human: {format_excerpt(question.text, _MAX_QUESTION_LENGTH)}"
    if question.receipt_id and index.get_receipt(question.receipt_id):
        return Cause(text, "receipt", question.receipt_id)
    return Cause(text, "mission", ids.get_mission_id(question.group_id))


def _build_problem_cause(problem: ReceiptProblem) -> Cause:
    prefix = f"{problem.kind.replace('_', ' ')}: " if problem.is_agent_status else ""
    return Cause(prefix + problem.reason, "receipt", problem.receipt_key or problem.subject)


def _add_observations(check: Check, problems: Sequence[ReceiptProblem]) -> Check:
    observations = tuple(
        cause._replace(text=f"from outside the Group, not counted: {cause.text}")
        for cause in map(_build_problem_cause, problems)
    )
    # A no-go's `detail` is signed into its waiver, so only a go's is extended.
    suffix = f"; {format_count(len(problems), 'observation')}" if check.go else ""
    return check._replace(detail=check.detail + suffix, observations=observations)


def _is_waived(mission: Mission, check: Check) -> bool:
    conditions = (mission.approval or {}).get("conditions", ())
    return any(check.id in condition for condition in conditions)


def _list_untrusted_digests(index: ReceiptIndex, goal_hashes: list[str]) -> list[str]:
    """Return the digests of the untrusted receipts under `goal_hashes`, and of their parents."""
    untrusted = [
        receipt
        for goal_hash in goal_hashes
        for receipt in index.list_goal_receipts(goal_hash)
        if receipt.trust != "trusted"
    ]
    parents = [index.get_receipt(ref[0]) for receipt in untrusted for ref in receipt.parent_refs]
    return sorted(
        {copy.digest for receipt in (*untrusted, *parents) if receipt for copy in receipt.copies}
    )
