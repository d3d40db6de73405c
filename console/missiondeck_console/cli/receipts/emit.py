"""The `receipts emit` command."""

import os
import sys
from typing import Any

import click

from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, STDIN_NAME, read_bytes, read_stream
from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck_console.cli.output import json_option, print_outcome, write_output
from missiondeck_console.cli.receipts.common import (
    catalog_option,
    load_project_index,
    project_option,
)
lazy from missiondeck.bridge.mission_receipts import share_receipt
lazy from missiondeck.bridge.questions import record_emitted_question
lazy from missiondeck.missions.storage.workspace_directory import find_workspace_root
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.receipts.emit import emit
lazy from missiondeck.receipts.saving import save
lazy from missiondeck.receipts.spool import parse_question_receipt


@click.command("emit")
@click.argument("payload", default="-")
@click.option(
    "--producer", required=True, metavar="NAME", help="The name of the receipt's producer."
)
@click.option("--id", "receipt_id", metavar="ID", help="The receipt id. Default: generated.")
@click.option("--parent", "parents", metavar="ID", multiple=True, help="A parent id; repeatable.")
@click.option("--goal", metavar="HASH", help="The goal hash. Default: the parents'.")
@click.option("--code", metavar="CODE", help="A triage code, from `receipts triage`.")
@click.option(
    "--out", "output_path", metavar="FILE", help="A .jsonl log to append to, or a new .json file."
)
@project_option
@catalog_option
@json_option
def emit_receipt(
    payload: str,
    producer: str,
    receipt_id: str | None,
    parents: tuple[str, ...],
    goal: str | None,
    code: str | None,
    output_path: str | None,
    paths: tuple[str, ...],
    catalog: str | None,
    as_json: bool,
) -> int:
    """Wrap a payload in an envelope that cites its parents by digest.

    PAYLOAD is a file, or - for standard input, containing a JSON object with a `schema`. Prints the
    envelope or, with --out, its id. A receipt that would not be trusted is rejected, and so is an
    illegal agent status.

    \b
    Example:
      missiondeck receipts emit result.json --producer tester --parent build-4 --out log.jsonl
    """
    document = _read_payload(payload)
    existing_logs = [output_path] if output_path and os.path.isfile(output_path) else []
    line = emit(
        load_project_index(paths, catalog, *existing_logs),
        document,
        producer=producer,
        parents=parents,
        receipt_id=receipt_id,
        goal_hash=goal,
        triage_code=code,
    )
    if output_path is None:
        if sys.__stdout__ is None:
            raise MissiondeckError("Standard output is closed, so no receipt was made. Pass --out.")
        _record_question(line, os.curdir)
        write_output([line.decode(), "\n"])
    else:
        save(output_path, line)
        envelope, directory = parse_json_file(line)[0], os.path.dirname(output_path)
        with convert_to_incomplete(
            f"The receipt is saved in {output_path}, but not in the workspace's store",
            "Other hosts see it only if you copy that file.",
            receipt_id=envelope["receipt_id"],
        ):
            _share_with_workspace(line, directory)
            _record_question(line, directory, os.curdir)
        print_outcome(as_json, envelope, [envelope["receipt_id"]])
    return 0


def _share_with_workspace(receipt: bytes, directory: str) -> None:
    """Copy `receipt` to the shared store of the workspace that contains `directory`, if any."""
    if root := find_workspace_root(directory):
        with Workspace(root) as workspace:
            share_receipt(workspace, receipt)


def _record_question(receipt: bytes, *directories: str) -> None:
    """Store a `needs_human` `receipt` in the workspaces of `directories` that have its goal."""
    if parse_question_receipt(receipt):
        for root in set(filter(None, map(find_workspace_root, directories))):
            with Workspace(root) as workspace:
                record_emitted_question(workspace, receipt)


def _read_payload(path: str) -> dict[str, Any]:
    source_name = STDIN_NAME if path == "-" else path
    content = read_stream(sys.stdin.buffer, MAX_DOCUMENT_BYTES) if path == "-" else read_bytes(path)
    try:
        document, violation = parse_json_file(content)
    except JsonParseError as error:
        raise MissiondeckError(f"{source_name}:{error.line}: the payload {error}.") from error
    if violation or not isinstance(document, dict):
        raise MissiondeckError(
            f"{source_name}: {violation or 'the payload must be a JSON object'}."
        )
    return document
