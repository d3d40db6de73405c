"""Exporting an Approval as a self-contained document, for a pull request or an auditor."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from typing import Literal, NamedTuple

from missiondeck.bridge.approval_copies import serialize_approval, serialize_review_records
from missiondeck.bridge.git.packages import find_manifest_artifact, read_manifest
from missiondeck.git.manifest import GitManifest
from missiondeck.missions.domain.review_record import ReviewedWorkItem, ReviewRecord
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import ResourceGrant
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review.scope import load_review_record
from missiondeck.text import to_single_line

ExportFormat = Literal["html", "markdown", "approval", "review-records"]

_VERIFY_INSTRUCTIONS = (
    "Save the document below as approval.json. With the owner's public key, obtained from them "
    "and not from this page, run: missiondeck verify approval.json --owner-key owner.pub"
)
_STYLESHEET = (
    ":root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;max-width:64rem;"
    "margin:2rem auto;padding:0 1rem}table{border-collapse:collapse;width:100%}"
    "td,th{border-bottom:1px solid #8884;padding:.3rem .6rem;text-align:left;vertical-align:top;"
    "overflow-wrap:anywhere}pre{background:#8881;padding:1rem;overflow-x:auto}"
)
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _ExportTable(NamedTuple):
    heading: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def export_record(source: MissionSource, mission_id: str, export_format: ExportFormat) -> str:
    """Render the Approval of `mission_id` and its review record. No unsigned state is included."""
    view = source.get_view(mission_id)
    submission, short_id = view.mission.submission, ids.shorten_id(mission_id)
    if submission and submission.record_hash is None:
        raise CommandRejectedError(
            "APPROVAL_REQUIRED",
            f"Mission {short_id} has no review record, so nobody could verify an export. An SDK "
            "deployment stores none. For an unsigned report, save the output of `review`.",
        )
    if view.approval_status != "verified" or submission is None or submission.record_hash is None:
        raise CommandRejectedError(
            "APPROVAL_REQUIRED",
            f"Mission {short_id} has no verified Approval to export. "
            f"See: missiondeck review {short_id}",
        )
    approval = Approval.parse_document(view.mission.approval)
    approval_json = serialize_approval(view.mission).rstrip()
    if export_format == "approval":
        return approval_json + "\n"
    if submission.record_hash not in approval.artifact_hashes:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The Approval of Mission {short_id} does not list its review record, "
            f"{submission.record_hash}. The store was edited. Run: missiondeck audit",
        )
    if export_format == "review-records":
        return serialize_review_records(source.blobs, submission.record_hash)
    record = load_review_record(source.blobs, submission.record_hash)
    record = replace(record, workers=view.workers)
    manifest_ref = find_manifest_artifact(record.artifacts)
    manifest = read_manifest(source.blobs, manifest_ref.hash) if manifest_ref else None
    all_tables = _build_tables(view, approval, record, submission.record_hash, manifest)
    tables = [table for table in all_tables if table.rows]
    render_page = _render_html if export_format == "html" else _render_markdown
    return "\n".join(render_page(f"Approved: {record.title}", tables, approval_json)) + "\n"


def _build_tables(
    view: MissionView,
    approval: Approval,
    record: ReviewRecord,
    record_hash: str,
    manifest: GitManifest | None,
) -> Iterator[_ExportTable]:
    fields = {
        "Objective": record.objective,
        "Mission": record.mission_id,
        "Revision": str(approval.mission_revision),
        "Approved by": f"{ids.shorten_id(approval.approver.id)}, key {view.fingerprint}",
        "Key recovery": " ".join(view.key_notices),
        "Approved at": approval.occurred_at,
        "Comments": approval.comments,
        "Permissions": _format_grants(record.permissions),
        "Writes": "need an execution approval" if record.writes_need_approval else "",
        "Commit": manifest.commit if manifest else "",
        "Tree": manifest.tree if manifest else "",
        "Base commit": (manifest.base if manifest else record.git and record.git.base) or "",
        "Target branch": (record.git and record.git.target) or "",
        "Checks": "; ".join(check.command for check in record.checks),
        "Review record": record_hash,
    }
    summary_rows = [(label, value) for label, value in fields.items() if value]
    yield _ExportTable("Summary", ("Item", "Value"), summary_rows)
    yield _ExportTable("Waivers", ("Condition",), [(text,) for text in approval.conditions])
    change_rows = [
        (change.status, f"{change.old_path} → {change.path}" if change.old_path else change.path)
        for change in (manifest.changes if manifest else ())
    ]
    yield _ExportTable("Changes", ("Status", "Path"), change_rows)
    criterion_rows = []
    for criterion in record.criteria:
        summaries = "; ".join(evidence.summary for evidence in record.list_evidence(criterion))
        criterion_rows.append((criterion.description, summaries or "None"))
    yield _ExportTable("Definition of done", ("Criterion", "Evidence"), criterion_rows)
    work_rows = [
        (ids.shorten_id(item.id), item.goal, "superseded" if item.is_superseded else item.state)
        for item in record.work
    ]
    yield _ExportTable("WorkItems", ("Name", "Goal", "State"), work_rows)
    yield _ExportTable(
        "WorkItem terms",
        ("Name", "Risk", "Permissions", "Execution"),
        [
            (
                ids.shorten_id(item.id),
                terms.risk.replace("_", " "),
                _format_grants(terms.permissions) or "None",
                item.execution_label or "no approval needed",
            )
            for item in record.work
            if (terms := item.terms)
        ],
    )
    work_criterion_rows = [row for item in record.work for row in _list_criterion_rows(item)]
    yield _ExportTable("WorkItem criteria", ("Name", "Criterion", "Evidence"), work_criterion_rows)
    artifact_rows = [(ref.name, f"{ref.size or 0:,}", ref.hash) for ref in record.artifacts]
    yield _ExportTable("Artifacts", ("Name", "Bytes", "Hash"), artifact_rows)
    removed_rows = [(ref.name, ref.hash) for ref in record.removed_artifacts]
    yield _ExportTable("Removed files", ("Name", "Last hash"), removed_rows)


def _format_grants(grants: Iterable[ResourceGrant]) -> str:
    return "; ".join(f"{', '.join(grant.operations)} on {grant.resource}" for grant in grants)


def _list_criterion_rows(item: ReviewedWorkItem) -> Iterator[tuple[str, str, str]]:
    for criterion in item.terms.criteria if item.terms and item.evidence else ():
        summaries = "; ".join(
            entry.summary
            for entry in item.evidence
            if criterion.criterion_id in entry.criterion_ids
        )
        yield ids.shorten_id(item.id), criterion.description, summaries or "None"


def _render_html(title: str, tables: list[_ExportTable], approval_json: str) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">'
    yield f"{_render_element('title', title)}<style>{_STYLESHEET}</style>"
    yield _render_element("h1", title)
    for table in tables:
        yield f"{_render_element('h2', table.heading)}<table>"
        yield _render_html_row("th", table.columns)
        yield from (_render_html_row("td", row) for row in table.rows)
        yield "</table>"
    yield _render_element("h2", "Signed Approval") + _render_element("p", _VERIFY_INSTRUCTIONS)
    yield f"<pre>{html.escape(approval_json)}</pre></html>"


def _render_html_row(cell_tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_render_element(cell_tag, cell) for cell in cells)}</tr>"


def _render_element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(to_single_line(text))}</{tag}>"


def _render_markdown(title: str, tables: list[_ExportTable], approval_json: str) -> Iterator[str]:
    yield f"# {_escape_markdown(title)}"
    for table in tables:
        yield f"\n## {table.heading}\n"
        yield f"| {' | '.join(table.columns)} |\n|{' --- |' * len(table.columns)}"
        yield from (f"| {' | '.join(map(_escape_markdown, row))} |" for row in table.rows)
    # No line of JSON starts with a backtick, so none can close the fence.
    yield f"\n## Signed Approval\n\n{_VERIFY_INSTRUCTIONS}\n\n```json\n{approval_json}\n```"


def _escape_markdown(text: str) -> str:
    """Escape the characters in `text` that start markup, a mention or an autolink."""
    return re.sub(r"([\\`*_\[\]<>&|~#!$@]|:(?=//)|(?<=www)\.)", r"\\\1", to_single_line(text))
