"""The signed terms of a Mission and of its WorkItems, as lines and as JSON."""

from collections.abc import Iterable, Iterator, Sequence

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.evidence import GradedEvidence
from missiondeck.missions.domain.execution_policy import list_writes
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.domain.review_record import ReviewedWorkItem, ReviewRecord
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import Criterion, ResourceGrant
from missiondeck.missions.protocol.terms import CheckCommand, GitTerms
from missiondeck_console.presentation import mission_labels, mission_work
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_field,
    make_line,
)
lazy from missiondeck.missions.briefs import CheckBrief, MissionBrief

_WORK_INDENT = "    "


def format_mission_terms(terms: Mission | ReviewRecord) -> Iterator[Line]:
    yield from mission_work.format_resource_grants("may use", terms.permissions)
    if list_writes(terms.permissions):
        policy = "need your execution approval", ""
        if not terms.writes_need_approval:
            policy = "need approval only if the Coordinator declares a risk", "warn"
        yield make_field("writes", policy)
    yield from _format_git_terms(terms.git)
    yield from _format_setup(terms.setup)
    yield from format_checks(terms.checks)


def format_brief(brief: MissionBrief) -> list[Line]:
    """Return the objective of `brief`, and the terms that were resolved from its form."""
    return [
        *mission_labels.format_quote(brief.title or brief.objective, "accent"),
        BLANK_LINE,
        *_format_git_terms(brief.git),
        *_format_setup(brief.setup),
        *(list(format_checks(brief.checks)) or [make_field("checks", ("none", "warn"))]),
    ]


def _format_git_terms(git: GitTerms | None) -> Iterator[Line]:
    refs = {"base": git.base, "target": git.target, "branch": git.branch} if git else {}
    return (make_field(label, (ref, "code")) for label, ref in refs.items() if ref)


def _format_setup(command: str | None) -> list[Line]:
    return [make_field("set-up", (command, "code"))] if command else []


def format_checks(checks: Iterable[CheckCommand | CheckBrief]) -> Iterator[Line]:
    for index, check in enumerate(checks):
        timeout = (f"  timeout {check.timeout_seconds} s", "muted")
        yield make_field("" if index else "checks", (check.command, "code"), timeout)


def format_work_terms(item: ReviewedWorkItem, record: ReviewRecord) -> Iterator[Line]:
    """Yield the risk, permissions and criteria of `item`, if the record has them."""
    if (terms := item.terms) is None:
        return
    risk = make_line(("risk ", "muted"), mission_work.format_risk(terms.risk))
    grants = (f"may {', '.join(grant.operations)} {grant.resource}" for grant in terms.permissions)
    yield _indent_line(join_parts([risk, *grants, (item.execution_label, "warn")]))
    if item.is_superseded or item.state != "verified":
        return
    for criterion in terms.criteria:
        yield _indent_line(make_line(("accepted if ", "muted"), criterion.description))
    # The definition of done shows the Evidence that names one of the Mission's criteria.
    mission_criterion_ids = {criterion.criterion_id for criterion in record.criteria}
    for evidence in item.evidence:
        if mission_criterion_ids.isdisjoint(evidence.criterion_ids):
            yield mission_labels.format_evidence(evidence, len(_WORK_INDENT))


def format_removed_files(record: ReviewRecord) -> list[Line]:
    lines = [make_line(("D ", "bad"), ref.name, wrap_indent=2) for ref in record.removed_artifacts]
    return mission_labels.format_section("Removed from the result", lines)


def serialize_record_terms(record: ReviewRecord) -> JsonObject:
    """Return the keys that `record` adds to `review --json`."""
    all_evidence = [evidence for item in record.work for evidence in item.evidence]
    return {
        "recordFormat": record.format,
        "criteria": _serialize_criteria(record.criteria, all_evidence),
        "selfReportedCriteria": record.count_self_reported_criteria(),
        "terms": {
            "permissions": _serialize_grants(record.permissions),
            "writesNeedApproval": record.writes_need_approval,
            "git": record.git and record.git.to_wire(),
            "checks": [check.to_wire() for check in record.checks],
            "setup": record.setup,
        },
        "workItems": list(map(_serialize_work_item, record.work)),
        "removed": [{"name": ref.name, "hash": ref.hash} for ref in record.removed_artifacts],
    }


def _indent_line(line: Line) -> Line:
    return make_line(_WORK_INDENT, line, wrap_indent=len(_WORK_INDENT) + 2)


def _serialize_work_item(item: ReviewedWorkItem) -> JsonObject:
    terms = item.terms
    return {
        "id": item.id,
        "goal": item.goal,
        "state": item.state,
        "superseded": item.is_superseded,
        "holder": item.holder,
        "criteria": terms and _serialize_criteria(terms.criteria, item.evidence),
        "risk": terms and terms.risk,
        "permissions": terms and _serialize_grants(terms.permissions),
        "needsExecutionApproval": terms and terms.needs_execution_approval,
        "executionApproved": terms and terms.is_execution_approved,
    }


def _serialize_criteria(
    criteria: Iterable[Criterion], all_evidence: Sequence[GradedEvidence]
) -> list[JsonObject]:
    return [
        {
            "id": criterion.criterion_id,
            "description": criterion.description,
            "evidence": [
                {
                    "by": ids.shorten_id(evidence.author_id),
                    "result": evidence.result,
                    "method": evidence.method,
                    "level": evidence.level,
                }
                for evidence in all_evidence
                if criterion.criterion_id in evidence.criterion_ids
            ],
        }
        for criterion in criteria
    ]


def _serialize_grants(grants: Iterable[ResourceGrant]) -> list[JsonObject]:
    return [grant.to_wire() for grant in grants]
