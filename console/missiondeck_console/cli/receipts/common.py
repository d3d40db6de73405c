"""Options, index loading and JSON serialization shared by the `receipts` commands."""

import os
from collections.abc import Sequence

import click

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import Receipt
lazy from missiondeck.common.discovery import discover_files, resolve_project_roots
lazy from missiondeck.missions.storage.workspace_directory import find_workspace
lazy from missiondeck.projection.check import read_missions
lazy from missiondeck.projection.indexers.receipts import get_proof_root
lazy from missiondeck.projection.scope import Scope

catalog_option = click.option(
    "--catalog",
    metavar="FILE",
    help="The catalog of failure codes. Default: the shallowest failure_codes.json.",
)
project_option = click.option(
    "--in",
    "paths",
    metavar="PATH",
    multiple=True,
    help="A path to search for receipts; repeatable. Default: the workspace, or this directory.",
)


def load_project_index(
    paths: Sequence[str], catalog: str | None, *extra_files: str, with_observations: bool = False
) -> ReceiptIndex:
    """Index `extra_files` and the receipts under `paths`, including generated Mission receipts."""
    location = None if paths else find_workspace()
    roots = resolve_project_roots(paths or [location.worktree_root if location else os.curdir])
    index = ReceiptIndex(
        root=get_proof_root(roots), catalog=catalog, with_observations=with_observations
    )
    index.update(discover_files([*roots, *extra_files]).receipt_files)
    read_missions(Scope(tuple(roots)), index)
    return index


def serialize_edge_statuses(receipt: Receipt) -> list[dict[str, str]]:
    statuses = receipt.edge_statuses
    return [
        {"parent": ref[0], "status": statuses[index]}
        for index, ref in enumerate(receipt.parent_refs)
    ]


def serialize_receipt(index: ReceiptIndex, receipt: Receipt) -> dict[str, object]:
    copy = receipt.primary_copy
    return {
        "id": copy.id,
        "trust": receipt.trust,
        "suspect": index.is_suspect(receipt),
        "edges": serialize_edge_statuses(receipt),
        "producer": copy.producer,
        "payload_schema": copy.payload_schema,
        "goal_hash": copy.goal_hash,
        "digest": copy.digest,
        "file": copy.source,
        "line": copy.line,
    }
