"""The stricter rules for receipts under a Mission's goal: which of them are no-gos."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from missiondeck.receipts.goals import MissionGoal
from missiondeck.receipts.parsing.store import SourceStore
from missiondeck.receipts.records import Receipt, ReceiptCopy
from missiondeck.receipts.resolution.findings import iter_proof_paths
from missiondeck.receipts.resolution.problems import (
    ReceiptProblem,
    build_status_problem,
    find_problems,
    is_answered,
)
from missiondeck.receipts.resolution.resolver import TrustResolver
from missiondeck.receipts.triage import find_code_error
from missiondeck.text import format_excerpt

_MAX_ERROR_LENGTH = 200


class GoalAssessment(NamedTuple):
    """The problems under one goal. Statuses that are stored as questions are in none of these."""

    # Broken chains and unanswered `failed` statuses, which matter under any goal.
    problems: list[ReceiptProblem]
    # The `needs_human` statuses that the owner must answer, even if a receipt cites them.
    questions: list[ReceiptProblem]
    # Unfinished, illegal and unproven statuses, and failing verdicts.
    completion_problems: list[ReceiptProblem]
    # The problems that only the receipts of non-members cause. They are not no-gos.
    observations: list[ReceiptProblem]
    # Whether each proof path that was checked exists.
    proofs: dict[str, bool]


def assess_goals(
    resolver: TrustResolver,
    store: SourceStore,
    problems: Iterable[ReceiptProblem],
    goals: Iterable[MissionGoal],
) -> list[GoalAssessment]:
    """Return the assessment of each of `goals`. `problems` are all those of `resolver`."""
    problems_by_goal: dict[str, list[ReceiptProblem]] = defaultdict(list)
    for problem in problems:
        for goal_hash in problem.goal_hashes:
            problems_by_goal[goal_hash].append(problem)
    statuses_by_goal: dict[str | None, list[tuple[ReceiptCopy, bool]]] = defaultdict(list)
    for statuses in store.iter_bare_statuses():
        for status in statuses:
            statuses_by_goal[status.goal_hash].append((status, status is statuses[-1]))
    assessments = []
    for goal in goals:
        goal_problems = problems_by_goal[goal.goal_hash]
        bare_statuses = statuses_by_goal[goal.goal_hash]
        assessment = _assess_goal(resolver, goal, goal_problems, bare_statuses)
        if member_resolver := _exclude_non_members(resolver, store, goal, assessment):
            last_statuses = (status for status, is_last in bare_statuses if is_last)
            member_problems = [
                problem
                for problem in find_problems(member_resolver, last_statuses)
                if goal.goal_hash in problem.goal_hashes
            ]
            counted = _assess_goal(member_resolver, goal, member_problems, bare_statuses)
            counted_keys = {problem[:2] for problem in _list_problems(counted)}
            observations = [
                problem for problem in _list_problems(assessment) if problem[:2] not in counted_keys
            ]
            assessment = counted._replace(observations=observations, proofs=assessment.proofs)
        assessments.append(assessment)
    return assessments


def _list_problems(assessment: GoalAssessment) -> list[ReceiptProblem]:
    return [*assessment.questions, *assessment.problems, *assessment.completion_problems]


def _assess_goal(
    resolver: TrustResolver,
    goal: MissionGoal,
    problems: Iterable[ReceiptProblem],
    bare_statuses: Iterable[tuple[ReceiptCopy, bool]],
) -> GoalAssessment:
    """Assess `goal`. Each of `bare_statuses` has a flag for being the last in its file."""
    recorded_origins = frozenset(goal.recorded_origins)
    assessment = GoalAssessment([], [], [], [], {})
    for problem in problems:
        # A closed Mission takes no new question, so such a status is an ordinary problem there.
        if problem.kind != "needs_human" or (
            goal.is_closed and problem.receipt_copy.question_origin not in recorded_origins
        ):
            assessment.problems.append(problem)
    candidates = [
        (receipt.primary_copy, True, is_answered(resolver, receipt))
        for receipt in resolver.aggregates.reports_by_goal.get(goal.goal_hash, ())
        if not receipt.error
    ]
    candidates += ((status, is_current, False) for status, is_current in bare_statuses)
    for copy, is_current, is_cited in sorted(candidates):
        if origin := copy.question_origin:
            if copy.status and not goal.is_closed and origin not in recorded_origins:
                question = build_status_problem("needs_human", copy.status.summary, copy)
                assessment.questions.append(question)
        elif is_current:
            completion_problems = _iter_completion_problems(
                resolver, goal, copy, is_cited, assessment.proofs
            )
            if kind_and_reason := next(completion_problems, None):
                assessment.completion_problems.append(build_status_problem(*kind_and_reason, copy))
    return assessment


def _iter_completion_problems(
    resolver: TrustResolver,
    goal: MissionGoal,
    copy: ReceiptCopy,
    is_cited: bool,
    proofs: dict[str, bool],
) -> Iterator[tuple[str, str]]:
    """Yield problem kinds and reasons, and update `proofs`. Waivers sign both: do not reword."""
    name = format_excerpt(copy.id or os.path.basename(copy.location))
    if copy.failing_verdict:
        yield "verdict", f"{name} reports {copy.failing_verdict}"
    status = copy.status
    if status is None or (status.needs_supervisor and not is_cited):
        return  # An unanswered `failed` status is already a problem.
    if status.is_unfinished and not is_cited:
        yield "unfinished", f"{name} is {status.state}: {status.summary}"
    error = status.error
    if not error and status.triage_code:
        error = find_code_error(status.triage_code, copy.producer, resolver.catalog)
    if error:
        yield "illegal_status", f"{name}: {format_excerpt(error, _MAX_ERROR_LENGTH)}"
    for proof, path in iter_proof_paths(copy, goal.project_root):
        if path not in proofs:
            proofs[path] = os.path.lexists(path)
        if not proofs[path]:
            yield "unproven", f"{name} is done, but its proof {format_excerpt(proof)} is missing"


def _exclude_non_members(
    resolver: TrustResolver, store: SourceStore, goal: MissionGoal, assessment: GoalAssessment
) -> TrustResolver | None:
    """Resolve the receipts under `goal` again, without non-members'. None if there are none.

    A non-member's receipt then neither causes a problem, nor answers or shadows another receipt.
    """
    if not (registration_times := dict(goal.non_members)):
        return None

    def is_counted(copy: ReceiptCopy) -> bool:
        # Anyone can register a name, which must not discard what that producer reported earlier.
        return copy.emitted_at < registration_times.get(copy.producer, math.inf)

    receipts = dict(resolver.aggregates.by_goal.get(goal.goal_hash, {}))
    # The primary copy of an ambiguous id may be under another goal.
    for problem in assessment.problems:
        if receipt := resolver.receipts.get(problem.receipt_key or ""):
            receipts[receipt] = None
    if all(is_counted(copy) for entry in receipts for copy in entry.copies):
        return None
    member_resolver = TrustResolver(store)
    member_resolver.set_catalog(resolver.catalog)
    member_resolver.apply_changes(_iter_member_copies(resolver, receipts, is_counted), ())
    return member_resolver


def _iter_member_copies(
    resolver: TrustResolver, receipts: Iterable[Receipt], is_counted: Callable[[ReceiptCopy], bool]
) -> Iterator[ReceiptCopy]:
    """Yield the members' copies of `receipts`, and of all their ancestors.

    A non-member's receipt is kept if a member relies on it by citing it.
    """

    def list_member_copies(receipt: Receipt) -> list[ReceiptCopy]:
        return [copy for copy in receipt.copies if is_counted(copy)]

    queue = list(filter(list_member_copies, receipts))
    visited = set(queue)
    for receipt in queue:
        for copy in list_member_copies(receipt) or receipt.copies:
            yield copy
            for parent_id, *_ in copy.parent_refs:
                if (parent := resolver.receipts.get(parent_id)) and parent not in visited:
                    visited.add(parent)
                    queue.append(parent)
