"""Checks of a submitted commit: its base, its branch, and the commands that ran on it."""

from collections import Counter
from collections.abc import Iterator

from missiondeck.bridge.git.check_report import CheckReport, ExecutedCheck
from missiondeck.bridge.git.packages import has_local_result
from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE, GitManifest
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.workspace import Workspace
from missiondeck.review.checks.model import Cause, Check, build_hard_check, build_waivable_check
from missiondeck.review.scope import ReviewScope
from missiondeck.text import format_count
lazy from missiondeck.bridge.git.branches import find_new_tip
lazy from missiondeck.bridge.git.checks import read_check_progress
lazy from missiondeck.git.path_kinds import classify_path
lazy from missiondeck.git.private import open_private_repository
lazy from missiondeck.git.repository import BRANCH_PREFIX, ProjectRepository


def check_commit(
    workspace: Workspace,
    scope: ReviewScope,
    manifest: GitManifest | None,
    manifest_artifact: ArtifactRef | None,
) -> Iterator[Check]:
    """Yield the `commit` check, and the `base` check if the commit has an unexpected base."""
    mission = scope.view.mission
    # A tag makes any manifest among the signed hashes count, so each must have been shown.
    causes = [
        Cause(f"{ref.name} is not the commit under review", "artifact", ref.hash)
        for ref in scope.artifacts
        if ref.media_type == MANIFEST_MEDIA_TYPE and ref != manifest_artifact
    ]
    if manifest is None:
        if causes:
            yield build_hard_check("commit", causes)
        return
    file_count = format_count(len(manifest.changes), "file")
    base_name = manifest.base[:12] if manifest.base else "an empty repository"
    yield build_hard_check("commit", causes, f"{manifest.commit[:12]}: {file_count} on {base_name}")
    if (
        mission.is_live
        and not mission.parent_id
        and not _is_expected_base(workspace, mission, manifest)
    ):
        text = f"its base, {base_name}, is not the Mission's base, and is not on the target branch"
        yield build_waivable_check("base", [Cause(text, "mission", mission.id)])


def check_branch(workspace: Workspace, mission: Mission) -> Iterator[Check]:
    """Yield the `branch` check of an adopted branch that awaits approval."""
    if not (mission.is_live and mission.git and mission.git.branch):
        return
    name, causes = mission.git.branch.removeprefix(BRANCH_PREFIX), []
    if tip := find_new_tip(workspace, mission):
        causes.append(Cause(f"{name} has moved to {tip[:12]}", "mission", mission.id))
    check = build_hard_check("branch", causes, f"{name} has not moved")
    yield check._replace(recovery_command="missiondeck sync")


def check_executed_checks(
    workspace: Workspace, scope: ReviewScope, manifest: GitManifest | None
) -> Iterator[Check]:
    """Yield one check for each command in the Mission's terms."""
    mission, report = scope.view.mission, None
    if manifest and mission.checks:
        own_artifacts = [ref for ref in scope.artifacts if ref.producer == ids.CHECK_RUNNER_ID]
        try:
            report = CheckReport.from_artifacts(workspace.blobs, own_artifacts)
        except UnreadableFileError:
            report = None
    results = {result.command: result for result in report.checks} if report else {}
    progress = read_check_progress(workspace, mission.id) if mission.checks else None
    for number, command in enumerate((check.command for check in mission.checks), 1):
        result, name = results.get(command), f"check-{number}"
        if not (manifest and report and result):
            state = "is running" if progress and progress.command == command else "has not run"
            yield build_waivable_check(name, [Cause(f"{command} {state}", "mission", mission.id)])
            continue
        defect = _find_defect(workspace, mission, manifest, report, result)
        causes = [Cause(defect, "artifact", result.log_hash)] if defect else []
        go_detail = " · ".join(
            [result.summary, *_list_caveats(workspace, mission, manifest, report)]
        )
        check = build_waivable_check(name, causes, go_detail, manifest.tree)
        yield check._replace(log_hashes=(result.log_hash,))


def _find_defect(
    workspace: Workspace,
    mission: Mission,
    manifest: GitManifest,
    report: CheckReport,
    result: ExecutedCheck,
) -> str | None:
    if report.tree != manifest.tree:
        return f"{result.command} is stale: it ran on tree {report.tree[:12]}"
    if not result.has_passed:
        return result.summary
    # Whoever can write the store can sign a report, so a local workspace believes only itself.
    needs_local_run = mission.is_live and workspace.pin and not workspace.store_url
    if needs_local_run and not has_local_result("check", manifest.tree, result.command):
        return f"{result.command} has not passed on this host; run: missiondeck sync"
    return None


def _list_caveats(
    workspace: Workspace, mission: Mission, manifest: GitManifest, report: CheckReport
) -> Iterator[str]:
    """Yield the reasons for which a passing check means less."""
    commands = [check.command for check in mission.checks]
    kind_counts = Counter(classify_path(path, commands) for path in manifest.changed_paths)
    for kind in sorted(filter(None, kind_counts)):
        yield f"{format_count(kind_counts[kind], f'{kind} file')} changed"
    if not workspace.is_local_host(report.host):
        yield "ran on another host"


def _is_expected_base(workspace: Workspace, mission: Mission, manifest: GitManifest) -> bool:
    """Only an adopted branch can change its base, by a rebase on its target."""
    if mission.git is None or manifest.base == mission.git.base:
        return mission.git is not None
    repository = ProjectRepository.find(workspace.root)
    if not (repository and mission.git.branch and mission.git.target and manifest.base):
        return False
    target = repository.find_branch_commit(mission.git.target)
    if not (target and repository.find_commit(manifest.base)):
        return False
    with open_private_repository(repository) as private:
        return private.is_ancestor(manifest.base, target)
