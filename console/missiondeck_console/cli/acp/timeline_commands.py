"""The commands `acp log` and `acp show`, which print the event log and the state at one step."""

from collections.abc import Iterator

import click

from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.acp.preconditions import AcpOperationError, require_readable_state
from missiondeck.acp.timeline import Timeline, TimelineStep
from missiondeck.acp.validation.events import AcpEvent, format_acp_timestamp
from missiondeck.text import format_duration
from missiondeck_console.cli.acp.dispatch import FOLDER_OPTION, STALL_OPTION
from missiondeck_console.cli.acp.findings import collect_findings, open_updated_history
from missiondeck_console.cli.acp.options import to_click_option
from missiondeck_console.cli.output import (
    format_finding,
    json_option,
    print_json,
    print_lines,
    print_result,
)

_UNKNOWN_VERSION_MESSAGE = "no version from this step is known"
_MAX_QUOTED_LINE_LENGTH = 300


@click.command("log", params=[to_click_option(FOLDER_OPTION)])
@json_option
def show_log(folder: str, as_json: bool) -> int:
    """List the events, each with the resulting phase. Exits 2 if the log is invalid.

    \b
    Example:
      missiondeck acp log --folder .acp/exports
    """
    timeline = _read_timeline(folder)
    events = timeline.collaboration.events
    if as_json:
        entries = [event.to_json() | _build_state_json(timeline, event.seq) for event in events]
        print_json({"events": entries, "fault": _build_log_error_json(timeline)})
    else:
        print_lines([*_format_log(timeline), *_format_log_error(timeline)])
    return 2 if timeline.log_error else 0


@click.command("show", params=[to_click_option(FOLDER_OPTION), to_click_option(STALL_OPTION)])
@click.option("--at", "seq", type=int, metavar="SEQ", help="The step. Default: the last.")
@click.option("--doc", metavar="NAME", help="Print only this document, as it was at the step.")
@click.option("--diff", is_flag=True, help="Include the changes since the previous step.")
@json_option
def show_step(
    folder: str,
    stall_minutes: float | None,
    seq: int | None,
    doc: str | None,
    diff: bool,
    as_json: bool,
) -> int:
    """Show the collaboration at one step.

    Prints the state, next action, thread, review and documents at that step.

    \b
    Examples:
      missiondeck acp show --folder .acp/exports --at 4
      missiondeck acp show --folder .acp/exports --at 7 --doc proposal.md --diff
    """
    timeline = _read_timeline(folder)
    collaboration = timeline.collaboration
    step = timeline.step(max(len(timeline), 1) if seq is None else seq)
    seq = step.event.seq
    with open_updated_history(collaboration) as history:
        versions = DocumentVersions(collaboration, history)
        if doc is not None:
            _show_document(versions, doc, seq, diff, as_json)
            return 0
        findings = collect_findings(collaboration, history, stall_minutes)
        if as_json:
            findings_json = {"findings": [finding.to_json() for finding in findings]}
            print_json(
                _build_step_json(timeline, step)
                | _build_versions_json(versions, seq)
                | findings_json
            )
            return 0
        print_lines(_format_step(timeline, step))
        print_lines(_format_versions(versions, seq, diff))
    print_lines(_format_log_error(timeline))
    if finding_lines := [format_finding(item) for item in findings if item != timeline.log_error]:
        print_lines(["", "current findings:", *(f"  {line}" for line in finding_lines)])
    return 0


def _read_timeline(folder: str) -> Timeline:
    collaboration = read_folder_with_retry(folder)
    require_readable_state(collaboration)
    return Timeline(collaboration)


def _show_document(
    versions: DocumentVersions, name: str, seq: int, diff: bool, as_json: bool
) -> None:
    if name not in versions.document_names:
        raise AcpOperationError(
            f"there is no document {name}; choose from {', '.join(versions.document_names)}"
        )
    version = versions.find_version(name, seq)
    if version is None:
        raise AcpOperationError(f"{name} at seq {seq}: {_UNKNOWN_VERSION_MESSAGE}")
    lines = (
        versions.diff_with_previous(name, seq)
        if diff
        else version.text.removesuffix("\n").split("\n")
    )
    if lines is None:
        raise AcpOperationError(
            f"{name} at seq {seq - 1}: {_UNKNOWN_VERSION_MESSAGE}, so there is no diff"
        )
    print_result(as_json, _build_document_json(versions, name, seq) | {"text": version.text}, lines)


def _format_log(timeline: Timeline) -> Iterator[str]:
    events = timeline.collaboration.events
    seq_width = len(str(len(events)))
    sender_width = max(map(len, timeline.collaboration.participants))
    for event in events:
        response_seconds = timeline.get_response_seconds(event.seq)
        duration = "" if response_seconds is None else format_duration(response_seconds)
        yield (
            f"{event.seq:>{seq_width}}  {format_acp_timestamp(event.at)}  "
            f"{event.sender:<{sender_width}}  "
            f"{event.name:<19}  {timeline.get_state(event.seq).phase:<15}  "
            f"{duration:>4}  {event.summary}"
        )


def _format_log_error(timeline: Timeline) -> Iterator[str]:
    if timeline.log_error:
        yield from ("", f"The log is invalid after seq {len(timeline)}:")
        yield f"  {format_finding(timeline.log_error)}"
        if line := timeline.invalid_line:
            yield f"  {line[:_MAX_QUOTED_LINE_LENGTH]}"


def _build_log_error_json(timeline: Timeline) -> dict[str, object] | None:
    return (
        timeline.log_error.to_json() | {"text": timeline.invalid_line}
        if timeline.log_error
        else None
    )


def _build_state_json(timeline: Timeline, seq: int) -> dict[str, object]:
    state = timeline.get_state(seq)
    return {
        "phase": state.phase,
        "waitingFor": state.waiting_for,
        "took": timeline.get_response_seconds(seq),
    }


def _format_event(event: AcpEvent) -> str:
    return f"seq {event.seq} {event.name} from {event.sender}: {event.summary}"


def _format_step(timeline: Timeline, step: TimelineStep) -> Iterator[str]:
    event, state = step.event, step.state
    yield f"step {event.seq} of {len(timeline)}: {timeline.collaboration.objective}"
    yield f"event: {_format_event(event)}"
    yield f"at: {format_acp_timestamp(event.at)}" + (
        "" if step.response_seconds is None else f", after {format_duration(step.response_seconds)}"
    )
    yield f"phase: {state.phase}"
    yield f"waiting for: {', '.join(state.waiting_for) or 'none'}"
    yield f"next action: {step.next_action}"
    total_durations = (
        f"{name} {format_duration(seconds)}"
        for name, seconds in step.total_response_seconds.items()
    )
    yield f"time taken: {', '.join(total_durations)}"
    if timeline.collaboration.is_awaiting_agents:
        yield "no agent has joined; `missiondeck acp prompt` prints the prompts that restart them"
    thread_title, replies_title = "in reply to", "replies"
    if step.is_thread_truncated:
        thread_title += f" (the nearest {len(step.thread)}; `acp log` lists all events)"
    if step.omitted_reply_count:
        replies_title += f" ({step.omitted_reply_count:,} more are not listed)"
    for title, events in ((thread_title, step.thread), (replies_title, step.replies)):
        if events:
            yield from (
                "",
                f"{title}:",
                *(f"  {_format_event(related_event)}" for related_event in events),
            )
    if step.review:
        yield from ("", "review:")
        for name, text in (step.review.sections or {"Text": step.review.text}).items():
            yield from (f"  {name}:", *(f"    {line}" for line in text.split("\n")))


def _build_step_json(timeline: Timeline, step: TimelineStep) -> dict[str, object]:
    return _build_state_json(timeline, step.event.seq) | {
        "seq": step.event.seq,
        "lastSeq": len(timeline),
        "event": step.event.to_json(),
        "proposalOwner": step.state.owner,
        "nextAction": step.next_action,
        "thread": [event.to_json() for event in step.thread],
        "replies": [event.to_json() for event in step.replies],
        "truncated": step.is_thread_truncated or bool(step.omitted_reply_count),
        "review": step.review and {"text": step.review.text, "sections": step.review.sections},
        "timeTaken": step.total_response_seconds,
        "fault": _build_log_error_json(timeline),
    }


def _format_versions(versions: DocumentVersions, seq: int, include_diffs: bool) -> Iterator[str]:
    yield ""
    if readiness := versions.find_readiness(seq):
        counts = (f"{name} {len(items)}" for name, items in readiness.group_by_status().items())
        yield f"readiness: {', '.join(counts)}"
        yield from (f"  [{item.status}] {item.text}" for item in readiness.items)
    else:
        yield f"readiness: {_UNKNOWN_VERSION_MESSAGE}"
    yield from ("", "documents:")
    diffs = {name: versions.diff_with_previous(name, seq) for name in versions.document_names}
    for name, diff in diffs.items():
        version = versions.find_version(name, seq)
        provenance = version.provenance if version else _UNKNOWN_VERSION_MESSAGE
        yield f"  {name}: {provenance}{'; changed' if diff else ''}"
    for diff in diffs.values():
        if include_diffs and diff:
            yield from ("", *diff)


def _build_versions_json(versions: DocumentVersions, seq: int) -> dict[str, object]:
    readiness = versions.find_readiness(seq)
    return {
        "readiness": readiness and [item.to_json() for item in readiness.items],
        "documents": [
            _build_document_json(versions, name, seq) for name in versions.document_names
        ],
    }


def _build_document_json(versions: DocumentVersions, name: str, seq: int) -> dict[str, object]:
    version = versions.find_version(name, seq)
    return {
        "name": name,
        "known": version is not None,
        "source": version and version.source,
        "commit": version and version.commit,
        "diff": versions.diff_with_previous(name, seq),
    }
