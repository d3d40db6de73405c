"""`missiondeck verify`."""

import os

import click

from missiondeck.missions.protocol import ids
from missiondeck.missions.public_keys import read_keyring
from missiondeck.review.verify import verify_approval
from missiondeck.text import format_count
from missiondeck_console.cli.output import json_option, print_result
lazy from missiondeck.bridge.approval_copies import get_records_path, restore_requested_copies
lazy from missiondeck.review.landings import RangeVerification, verify_range
lazy from missiondeck.review.verify_content import ContentComparison, compare_content
lazy from missiondeck_console.presentation.landings import format_range_verification


@click.command()
@click.argument("file", type=click.Path(), required=False)
@click.option(
    "--range", "commit_range", metavar="A..B", help="Check these commits of this repository."
)
@click.option(
    "--owner-key",
    "key_files",
    multiple=True,
    metavar="PUBFILE",
    type=click.Path(),
    required=True,
    help="The owner's public keys, from `missiondeck key` or `key export`. Repeatable.",
)
@click.option(
    "--against",
    metavar="PATH",
    type=click.Path(),
    help="A project directory, an ACP folder or a file to compare with the Approval.",
)
@click.option(
    "--records",
    metavar="FILE",
    type=click.Path(),
    help="The review records, for a project directory. Default: records/ID.json beside FILE.",
)
@json_option
def verify(
    file: str | None,
    commit_range: str | None,
    key_files: tuple[str, ...],
    against: str | None,
    records: str | None,
    as_json: bool,
) -> int:
    """Check an Approval, or that a range of commits was approved. No workspace is needed.

    With --range, each commit on the first-parent line is `exact` (an approved tree), `rebased` (an
    approved change on a newer base) or `uncovered`. The exit code is 2 if any is uncovered.

    \b
    Examples:
      missiondeck verify --range origin/main..HEAD --owner-key owner.pub
      missiondeck verify approval.json --owner-key owner.pub --against .acp/customer-exports
    """
    if (file is None) == (commit_range is None) or (file is None and (against or records)):
        raise click.UsageError("Pass either FILE, or --range without --against and --records.")
    keyring = read_keyring(key_files)
    if file is None:
        return _print_range(verify_range(os.curdir, commit_range or "", keyring), as_json)
    restore_requested_copies(file)
    approval = verify_approval(file, keyring)
    key = approval.find_signer(keyring) or keyring.current
    lines = [
        f"Verified: {ids.shorten_id(approval.approver.id)} approved Mission "
        f"{ids.shorten_id(approval.mission_id)} at revision {approval.mission_revision}, "
        f"with {format_count(len(approval.artifact_hashes), 'Artifact')}.",
        f"Signed at {approval.occurred_at} by {key.fingerprint}.",
        *(f"Condition: {condition}" for condition in approval.conditions),
    ]
    comparison = ContentComparison(0)
    if against is not None:
        records_path = records or get_records_path(file, approval.mission_id)
        comparison = compare_content(approval, against, records_path)
        verdict = "has warnings" if comparison.warnings else "is what was signed"
        file_count = format_count(comparison.matched_count, "file")
        lines.append(f"{against} {verdict}: {file_count} matched.")
        lines += [*comparison.notices, *(f"warning: {text}" for text in comparison.warnings)]
    document = {"verified": True, "fingerprint": key.fingerprint, "approval": approval.to_wire()}
    remarks = {"warnings": comparison.warnings, "notices": comparison.notices}
    print_result(as_json, document | remarks, lines)
    return 1 if comparison.warnings else 0


def _print_range(result: RangeVerification, as_json: bool) -> int:
    lines = [line.plain_text for line in format_range_verification(result)]
    commits = [
        {
            "commit": landing.commit.id,
            "verdict": landing.verdict,
            "tag": landing.tag and landing.tag.name,
        }
        for landing in result.landings
    ]
    document = {
        "verified": result.is_covered,
        "commits": commits,
        "rejectedTags": result.rejected_tags,
    }
    print_result(as_json, document, lines)
    return 0 if result.is_covered else 2
