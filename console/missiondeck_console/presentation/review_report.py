"""A review as plain text, for `missiondeck review`."""

from collections.abc import Iterable, Iterator

from missiondeck.missions.protocol import ids
from missiondeck.review.poll import Review, list_changes_since_request
from missiondeck.review.signoff import get_signed_waivers
from missiondeck_console.presentation import mission_labels, review_summary, review_terms
from missiondeck_console.presentation.lines import Line
from missiondeck_console.presentation.review_commands import build_approve_command
lazy from missiondeck.review.diff_text import format_file_diffs
lazy from missiondeck.review.files import list_review_files


def format_report(
    review: Review, *, include_diff: bool, is_incremental: bool = False
) -> Iterator[str]:
    record, state = review.record, review.view.mission.state.replace("_", " ")
    yield f"{record.title}: {state}, revision {review.revision}"
    yield from (f"! {notice}" for notice in review.view.key_notices)
    yield from _to_plain_text(review_summary.format_outcome_warnings(review))
    yield ""
    yield from _format_checks(review)
    yield from _to_plain_text(mission_labels.format_objective(record.title, record.objective))
    yield from _to_plain_text(review_summary.format_limitations(review))
    yield from _to_plain_text(review_summary.format_criteria(review))
    yield from _to_plain_text(review_summary.format_terms(review))
    yield from _to_plain_text(review_summary.format_work(review))
    yield from _to_plain_text(review_terms.format_removed_files(record))
    if manifest := review.manifest:
        yield from ("", f"Changes in commit {manifest.commit}")
        for change in manifest.changes:
            origin = f"{change.old_path} → " if change.old_path else ""
            yield f"  {change.status:9} {origin}{change.path}"
    yield from _format_changes(review)
    if include_diff:
        yield ""
        yield from format_file_diffs(list_review_files(review).files, is_incremental=is_incremental)
    if review.artifacts:
        yield from ("", "Artifacts, and the paths of their stored bytes")
    for artifact in review.artifacts:
        yield from (f"  {artifact.name}", f"    {review.source.blobs.path(artifact.hash)}")
    if review.is_signable:
        yield from ("", *_format_signing_instructions(review))


def _to_plain_text(lines: Iterable[Line]) -> Iterator[str]:
    return (line.plain_text.rstrip() for line in lines)


def _format_checks(review: Review) -> Iterator[str]:
    """List every cause, where the console's row shows only the first."""
    name_width = max(len(check.name) for check in review.checks)
    waivers = get_signed_waivers(review)
    for check in review.checks:
        label, _ = review_summary.get_check_status(review, check, waivers)
        details = [cause.text for cause in check.causes] or [check.detail]
        if check.id in waivers:
            details.append(f"because: {waivers[check.id]}")
        elif label == "SIGNED":
            details = [f"approved by {review.view.fingerprint}"]
        details += (observation.text for observation in check.observations)
        yield f"{label:6} {check.name:{name_width}}  {details[0]}"
        yield from (f"{'':6} {'':{name_width}}  {text}" for text in details[1:])


def _format_changes(review: Review) -> Iterator[str]:
    if (changes := list_changes_since_request(review)) is None:
        return
    yield from ("", "Since your change request" + ("" if changes else ", no file has changed"))
    for change in changes:
        yield f"  {change.status:9} {change.name}"


def _format_signing_instructions(review: Review) -> list[str]:
    owner = review.view.mission.owner
    if owner.type != "human":
        return [f"Its owner, {ids.shorten_id(owner.id)}, approves this child Mission."]
    if reason := review.source.read_only_reason:
        return [reason]
    return ["To sign exactly this:", *(f"  {line}" for line in build_approve_command(review))]
