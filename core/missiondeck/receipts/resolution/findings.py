"""Findings that depend on more than one document: broken chains, codes and proof paths."""

import os
from collections.abc import Iterator

from missiondeck.common.findings import Finding
from missiondeck.receipts.catalog import Catalog
from missiondeck.receipts.records import Receipt, ReceiptCopy, RootCause
from missiondeck.receipts.resolution.edges import explain_edge, explain_status_ref
from missiondeck.receipts.resolution.problems import format_cause, select_representative
from missiondeck.receipts.resolution.resolver import TrustResolver, get_edge_cause
from missiondeck.receipts.triage import format_code_warning, get_code_status
from missiondeck.text import format_excerpt

_FIX_HINTS = {
    "missing": "add the parent to the scanned files, or correct the id",
    "ambiguous": "give each distinct copy its own id",
    "invalid_parent": "fix the parent first",
    "digest_mismatch": "the parent's bytes changed after it was cited, possibly only in "
    "whitespace or line endings; restore them, or emit the child again",
}
_DEFAULT_FIX_HINT = "cite the correct parent, or correct the ref"


def iter_chain_findings(resolver: TrustResolver) -> Iterator[Finding]:
    """Yield an error for each own cause. An inherited cause yields none."""
    broken_receipts: dict[Receipt, None] = {}
    for cause, members in resolver.aggregates.by_own_cause.items():
        broken_receipts |= members
        if cause.kind == "cycle":
            representative = select_representative(cause, members)
            message = f"{format_cause(cause, representative)}; remove a ref that closes the cycle"
            yield _build_error("cycle", representative.primary_copy, message)
    for receipt in broken_receipts:
        yield from _iter_copy_findings(resolver, receipt)
        yield from _iter_edge_findings(resolver, receipt)


def iter_content_findings(
    copy: ReceiptCopy, catalog: Catalog | None, root: str | None
) -> Iterator[Finding]:
    """Yield warnings about the codes of `copy`, and notices about missing proof under `root`."""
    for code in sorted(copy.triage_codes):
        code_status = get_code_status(code, copy.producer, catalog)
        if message := format_code_warning(code, code_status):
            yield Finding(f"receipt-code-{code_status}", "warning", copy.source, copy.line, message)
    for proof, path in iter_proof_paths(copy, root) if root is not None else ():
        if not os.path.lexists(path):
            message = f"the proof {format_excerpt(proof)} does not exist; ask the agent for it"
            yield Finding("agent-status-proof", "notice", copy.source, copy.line, message)


def iter_status_ref_findings(resolver: TrustResolver, copy: ReceiptCopy) -> Iterator[Finding]:
    """Yield a notice for each ref in the agent status of `copy` that does not resolve."""
    for ref in copy.status_refs:
        edge = explain_status_ref(copy, ref, resolver.receipts.get(ref[0]))
        if edge.status != "resolved":
            message = (
                f"the status cites {format_excerpt(ref[0])}: {edge.status.replace('_', ' ')}; "
                f"{_FIX_HINTS.get(edge.status, _DEFAULT_FIX_HINT)}"
            )
            yield Finding("agent-status-ref", "notice", copy.source, copy.line, message)


def iter_proof_paths(copy: ReceiptCopy, root: str) -> Iterator[tuple[str, str]]:
    """Yield each proof of `copy` that names a path under `root`, with its absolute path."""
    for proof in copy.status.proof_paths if copy.status else ():
        path = os.path.normpath(os.path.join(root, proof))
        if path.startswith(os.path.join(root, "")):
            yield proof, path


def _iter_copy_findings(resolver: TrustResolver, receipt: Receipt) -> Iterator[Finding]:
    for copy in receipt.copies:
        if error := resolver.find_copy_error(copy):
            yield _build_error(
                "invalid", copy, f"{format_excerpt(copy.id or 'the receipt')} is invalid: {error}"
            )
    if receipt.is_edited:
        message = (
            f"this file was edited, and differs from the {receipt.name} generated from the "
            "Mission's Events; undo the edit, or delete the file and run `missiondeck sync`"
        )
        yield _build_error("edited", receipt.primary_copy, message)
    if receipt.is_ambiguous:
        differing_copy = next(
            copy for copy in receipt.copies if copy.digest != receipt.primary_copy.digest
        )
        reason = format_cause(RootCause("ambiguous", receipt.key), receipt)
        message = f"{reason} (see {differing_copy.location}); {_FIX_HINTS['ambiguous']}"
        yield _build_error("ambiguous", receipt.primary_copy, message)


def _iter_edge_findings(resolver: TrustResolver, receipt: Receipt) -> Iterator[Finding]:
    for ref in dict.fromkeys(receipt.parent_refs):
        edge = explain_edge(receipt, ref, resolver.receipts.get(ref[0]))
        if check := edge.failed_check:
            message = format_cause(get_edge_cause(edge.parent_id, edge.status), receipt)
            if check.name != "exists":
                expected, actual = (
                    format_excerpt(value or "none") for value in (check.expected, check.actual)
                )
                message += f" (expected {expected}, found {actual})"
            hint = _FIX_HINTS.get(edge.status, _DEFAULT_FIX_HINT)
            yield _build_error(
                f"edge-{edge.status.replace('_', '-')}",
                receipt.primary_copy,
                f"{message}; {hint}",
            )


def _build_error(rule: str, copy: ReceiptCopy, message: str) -> Finding:
    return Finding(f"receipt-{rule}", "error", copy.source, copy.line, message)
