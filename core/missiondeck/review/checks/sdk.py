"""Checks of the rules that a workspace's authority enforces and an SDK deployment does not."""

from collections.abc import Iterator

from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.review.checks.model import Cause, Check, build_hard_check, build_waivable_check
from missiondeck.review.scope import ReviewScope
from missiondeck.text import format_count


def check_deployment(scope: ReviewScope) -> Iterator[Check]:
    yield _check_origins(scope)
    yield _check_evidence(scope.view)
    if scope.source.is_event_file:
        yield _check_event_file(scope)


def list_submission_limitations(view: MissionView) -> list[str]:
    """Return a sentence that names the verified Artifacts that the submission omits, if any."""
    if view.mission.submission is None:
        return []
    submitted_hashes = set(view.mission.submission.hashes)
    omitted_names = ", ".join(
        artifact.name
        for artifact in _iter_verified_artifacts(view)
        if artifact.hash not in submitted_hashes
    )
    if not omitted_names:
        return []
    return [f"From verified work but not submitted, so not signed: {omitted_names}."]


def _check_origins(scope: ReviewScope) -> Check:
    """The SDK accepts any hash that was published in the Mission, even by cancelled work."""
    verified_hashes = {artifact.hash for artifact in _iter_verified_artifacts(scope.view)}
    # A workspace's authority adds its review record, which no WorkItem publishes.
    submissions = scope.source.list_events(
        scope.view.mission.id, kinds=[EventKind.MISSION_SUBMITTED]
    )
    if submissions and scope.source.is_event_file:
        verified_hashes.add(str(submissions[-1]["payload"].get("reviewRecordHash")))
    origins = {item.id: f"{item.name}, which is {item.state}" for item in scope.view.work_items}
    causes = []
    for artifact in scope.artifacts:
        if artifact.hash not in verified_hashes:
            origin = origins.get(artifact.work_id or "", "no verified result")
            causes.append(Cause(f"{artifact.name} comes from {origin}", "artifact", artifact.hash))
    hashes = sorted(artifact.hash for artifact in scope.artifacts)
    return build_waivable_check("origins", causes, "all from verified work", hashes)


def _check_evidence(view: MissionView) -> Check:
    """This replaces the `criteria` check, because the SDK's Evidence names no criterion."""
    verified_work = [item for item in view.work_items if item.state == "verified"]
    causes = [
        Cause(f"failing Evidence for {item.name}: {evidence.method}", "work", item.id)
        for item in verified_work
        for evidence in item.evidence
        if evidence.result != "passed"
    ]
    causes += (
        Cause(f"no Evidence for {item.name}", "work", item.id)
        for item in verified_work
        if not item.evidence
    )
    go_detail = f"passing, for {format_count(len(verified_work), 'WorkItem')}"
    return build_waivable_check("evidence", causes, go_detail)


def _check_event_file(scope: ReviewScope) -> Check:
    """An invalid line may belong to any Mission, so it is a no-go for all of them."""
    causes = (
        Cause(f"line {finding.line}: {finding.message}", "mission", scope.view.mission.id)
        for finding in scope.source.list_findings()
    )
    signature_status = "verified" if scope.source.registry_path else "not checked"
    return build_hard_check("events", causes, f"none missing, signatures {signature_status}")


def _iter_verified_artifacts(view: MissionView) -> Iterator[ArtifactRef]:
    for item in view.work_items:
        if item.state == "verified":
            yield from item.artifacts
