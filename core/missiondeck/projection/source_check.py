"""The findings of `check` on the signatures and Artifacts of one Mission source."""

from collections.abc import Iterator

from missiondeck.common.findings import Finding, Severity
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.storage.blobs import DirectoryBlobStore, find_blob_defect
from missiondeck.text import format_count


def iter_source_findings(source: MissionSource, views: list[MissionView]) -> Iterator[Finding]:
    """Yield a finding for each part of `views` that is altered or cannot be verified."""
    yield from source.list_findings()
    if source.workspace:
        yield from source.workspace.list_key_findings()
    if source.is_event_file and not source.registry_path:
        message = "signatures were not checked; name the keys with --registry FILE"
        yield Finding("events.unverified", "warning", source.name, None, message)
    for view in views:
        yield from _iter_unverified_findings(source, view)
    yield from _iter_artifact_findings(source, views)


def _iter_unverified_findings(source: MissionSource, view: MissionView) -> Iterator[Finding]:
    mission = view.mission
    # In a file of Events, the Event's signature covers the Approval.
    if view.approval_status == "unverified" and not source.is_event_file:
        cause = (
            "no owner key is pinned here; pass --owner-key PUBFILE"
            if source.workspace
            else "the SDK's database has no signatures; check its Events with --registry FILE"
        )
        message = f"{mission.title}: its Approval cannot be verified: {cause}"
        yield Finding("mission.unverified", "warning", mission.id, None, message)
    if source.workspace and mission.submission:
        # An approved folder's signed content is in the store, where it is rehashed.
        severity: Severity = "warning" if mission.is_live else "notice"
        links = filter(None, (item.change_source for item in view.work_items))
        for path in sorted({link.path for link in links if not source.get_local_folder(link)}):
            message = f"{mission.title}: {path} is on another host; run `missiondeck check` there"
            yield Finding("mission.folder-unchecked", severity, mission.id, None, message)


def _iter_artifact_findings(source: MissionSource, views: list[MissionView]) -> Iterator[Finding]:
    artifacts = [(view.mission, _map_submitted_artifacts(view)) for view in views]
    blobs = source.blobs
    if not source.workspace and isinstance(blobs, DirectoryBlobStore) and not blobs.root.is_dir():
        if artifact_count := sum(len(names) for _, names in artifacts):
            message = (
                f"{format_count(artifact_count, 'Artifact')} cannot be rehashed, because "
                f"{blobs.root} is not a directory; pass --artifacts DIR"
            )
            # A file of Events is a copy that is usually passed on without its Artifacts.
            severity: Severity = "notice" if source.is_event_file else "warning"
            yield Finding("artifacts.unchecked", severity, source.name, None, message)
        return
    defects: dict[str, str | None] = {}
    for mission, names_by_hash in artifacts:
        for content_hash, name in names_by_hash.items():
            if content_hash not in defects:
                defects[content_hash] = _find_defect(source, content_hash)
            if defect := defects[content_hash]:
                message = f"{mission.title}: the Artifact {name} {defect}; restore it from a backup"
                yield Finding("mission.artifact", "error", mission.id, None, message)


def _map_submitted_artifacts(view: MissionView) -> dict[str, str]:
    """Map the hash of each submitted or signed Artifact of `view` to its name."""
    mission = view.mission
    if not mission.is_live and mission.state != "approved":
        return {}
    names = {ref.hash: ref.name for item in view.work_items for ref in item.artifacts}
    hashes = list(mission.submission.hashes) if mission.submission else []
    if view.approval_status in ("verified", "unverified") and mission.approval:
        hashes += mission.approval.get("artifactHashes", ())
    if mission.is_live:
        submitted_work = (
            item for item in view.work_items if item.state in ("submitted", "verified")
        )
        hashes += (ref.hash for item in submitted_work for ref in item.artifacts)
    return {content_hash: names.get(content_hash, content_hash) for content_hash in hashes}


def _find_defect(source: MissionSource, content_hash: str) -> str | None:
    try:
        return find_blob_defect(source.blobs, content_hash)
    except (MissiondeckError, OSError) as error:
        return f"cannot be read ({error})"
