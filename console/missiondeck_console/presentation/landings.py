"""Format the verification of a range of commits."""

from missiondeck.review.landings import RangeVerification
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import Line, make_line


def format_range_verification(result: RangeVerification) -> list[Line]:
    """Return a line for each commit and each ignored tag, and then the verdict."""
    lines = [
        make_line(
            (f"{landing.verdict:9} ", "bad" if landing.verdict == "uncovered" else "ok"),
            (f"{landing.commit.id[:12]} ", "muted"),
            landing.commit.subject,
            (f" ({landing.tag.name})" if landing.tag else "", "muted"),
            wrap_indent=10,
        )
        for landing in result.landings
    ]
    lines += (make_line((f"Ignored the tag {reason}", "warn")) for reason in result.rejected_tags)
    commit_count = format_count(len(result.landings), "commit")
    if not result.landings:
        return [*lines, make_line("The range has no commits.")]
    if result.is_covered:
        return [*lines, make_line((f"Verified: {commit_count}, all approved.", "ok bold"))]
    uncovered_count = sum(landing.verdict == "uncovered" for landing in result.landings)
    verdict = f"Not verified: {uncovered_count} of {commit_count} uncovered."
    lines.append(make_line((verdict, "bad bold")))
    if result.is_shallow:
        lines.append(make_line("This clone is shallow. Run: git fetch --unshallow --tags"))
    elif not result.trusted_tag_count:
        lines.append(make_line("No tag here is signed by the given keys. Run: git fetch --tags"))
    return lines
