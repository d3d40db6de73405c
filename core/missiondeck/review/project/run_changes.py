"""Recording which files change during a run in the project's own checkout.

The baseline is a local file. The changes are in a run report, so that every host's review
sees them.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
lazy import logging

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.discovery import RECEIPT_SUFFIXES
from missiondeck.common.filesystem import (
    UnreadableFileError,
    is_writable_directory,
    open_regular_file,
)
from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol.references import StoredModel
from missiondeck.missions.protocol.terms import GitTerms
from missiondeck.missions.workspace import Workspace
from missiondeck.review.project.tree_scan import ChangeStatus, TreeScan, diff_scans, scan_tree
lazy from missiondeck.receipts.parsing.blocks import BLOCK_SIZE
lazy from missiondeck.receipts.parsing.documents import has_receipt_marker
lazy from missiondeck.review.project.checkout_scan import (
    CheckoutScan,
    diff_checkout_scans,
    scan_checkout,
)

_MAX_RECORDED_CHANGES = 12_000  # More than one submission can hold, so a cut hides no no-go.
_ABANDONED_BASELINE_SECONDS = 30 * 24 * 3600


class RunChanges(StoredModel):
    work_id: str
    host: str
    started_at: str
    changes: dict[str, ChangeStatus]
    # False if a limit, an unreadable directory or a lost baseline may hide other changes.
    is_complete: bool


def begin_run(workspace: Workspace, work_id: str, terms: GitTerms | None) -> None:
    """Record the baseline of `work_id`, unless an interrupted run left one. This never raises."""
    path = _get_baseline_path(workspace, work_id)
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _delete_abandoned_baselines(path.parent)
            checkout = str(workspace.worktree_root)
            scan = (
                (checkout, _scan_checkout(workspace, checkout, terms))
                if terms
                else scan_tree(str(workspace.root))
            )
            # Not synced to disk: the review reports a lost baseline.
            path.write_text(json.dumps([workspace.now(), *scan]))
    except (OSError, MissiondeckError) as error:
        logging.getLogger(__name__).info("No baseline for %s: %s", work_id, error)


def end_run(
    workspace: Workspace,
    work_id: str,
    terms: GitTerms | None,
    removed_paths: Collection[str] = (),
) -> RunChanges:
    """Return the changes to report with the Command that ends the run of `work_id`.

    That Command submits the deletion of `removed_paths`.
    """
    try:
        started_at, *scan_fields = json.loads(_get_baseline_path(workspace, work_id).read_bytes())
        if terms:
            checkout, baseline = scan_fields
            differences = list(
                diff_checkout_scans(baseline, _scan_checkout(workspace, checkout, terms))
            )
            is_complete = True
        else:
            before, after = TreeScan(*scan_fields), scan_tree(str(workspace.root))
            differences = list(diff_scans(before, after))
            is_complete = before.is_complete and after.is_complete
    except OSError, ValueError, TypeError, MissiondeckError:
        started_at, differences, is_complete = workspace.now(), [], False
    changes = {
        path: status
        for path, status in differences
        if not (status == "deleted" and path in removed_paths)
        and not _is_receipt_file(workspace.root / path)
    }
    return _build_run_changes(workspace, work_id, started_at, changes, is_complete)


def delete_baseline(workspace: Workspace, work_id: str) -> None:
    with suppress(OSError):
        _get_baseline_path(workspace, work_id).unlink()


def _build_run_changes(
    workspace: Workspace,
    work_id: str,
    started_at: str,
    changes: Mapping[str, ChangeStatus],
    is_complete: bool,
) -> RunChanges:
    return RunChanges(
        work_id=work_id,
        host=workspace.host_id,
        started_at=started_at,
        changes={
            # A file name that is not UTF-8 cannot be stored as text.
            os.fsencode(path).decode(errors="backslashreplace"): status
            for path, status in islice(changes.items(), _MAX_RECORDED_CHANGES)
        },
        is_complete=is_complete and len(changes) <= _MAX_RECORDED_CHANGES,
    )


def _scan_checkout(workspace: Workspace, checkout: str, terms: GitTerms) -> CheckoutScan:
    key = hashlib.sha256(os.fsencode(checkout)).hexdigest()
    return scan_checkout(checkout, terms.base, _get_writable_directory(workspace) / f"{key}.index")


def _get_baseline_path(workspace: Workspace, work_id: str) -> Path:
    key = hashlib.sha256(f"{workspace.host_id} {work_id}".encode()).hexdigest()
    paths = (directory / f"{key}.json" for directory in _list_directories(workspace))
    return next(filter(Path.exists, paths), _get_writable_directory(workspace) / f"{key}.json")


def _list_directories(workspace: Workspace) -> tuple[Path, Path]:
    """Return the baselines' directory, and the one for a sandbox that cannot write it."""
    return get_data_directory() / "baselines", workspace.store_directory / "baselines"


def _get_writable_directory(workspace: Workspace) -> Path:
    preferred, fallback = _list_directories(workspace)
    return preferred if is_writable_directory(preferred) else fallback


def _delete_abandoned_baselines(directory: Path) -> None:
    """Delete the old baselines that cancelled runs left in `directory`."""
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _ABANDONED_BASELINE_SECONDS:
                path.unlink()


def _is_receipt_file(path: Path) -> bool:
    """Agents write receipts during a run, and the `receipts` check covers them."""
    if not path.name.endswith(RECEIPT_SUFFIXES):
        return False
    try:
        with open(open_regular_file(path, follow_symlinks=False)[0], "rb") as stream:
            return has_receipt_marker(stream.read(BLOCK_SIZE))
    except UnreadableFileError, OSError:
        return False
