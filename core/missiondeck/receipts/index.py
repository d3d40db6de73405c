"""An incrementally updated index of the receipts in a set of files and in-memory sources."""

import os
from collections.abc import Iterable, Iterator
from io import BytesIO
from threading import RLock
from typing import Any, NamedTuple

from missiondeck.common.filesystem import StrPath
from missiondeck.common.findings import Finding
from missiondeck.common.strict_json import parse_json_file
from missiondeck.errors import MissiondeckError
from missiondeck.receipts.assessment import GoalAssessment, assess_goals
from missiondeck.receipts.catalog import Catalog
from missiondeck.receipts.goals import MissionGoal
from missiondeck.receipts.parsing.blocks import (
    ReadOptions,
    SourceBlocks,
    read_file_blocks,
    read_json_blocks,
    read_jsonl_blocks,
)
from missiondeck.receipts.parsing.catalog_selector import CatalogSelector
from missiondeck.receipts.parsing.store import SourceStore
from missiondeck.receipts.records import (
    EMISSION_ORDER,
    TRUST_LEVELS,
    Receipt,
    ReceiptCopy,
    RootCause,
    Trust,
    VerdictObservation,
)
from missiondeck.receipts.resolution.edges import Edge, explain_edge, explain_status_ref
from missiondeck.receipts.resolution.findings import (
    iter_chain_findings,
    iter_content_findings,
    iter_status_ref_findings,
)
from missiondeck.receipts.resolution.problems import ReceiptProblem, find_problems, is_answered
from missiondeck.receipts.resolution.resolver import TrustResolver
from missiondeck.text import format_excerpt

# The findings that depend on other receipts.
_RESOLUTION_RULE_PREFIXES = ("receipt-edge-", "receipt-cycle", "receipt-ambiguous")


class UnknownReceiptError(MissiondeckError):
    code = "UNKNOWN_RECEIPT"


class Handoff(NamedTuple):
    """The edges between two producers that cite one payload schema."""

    parent_producer: str
    child_producer: str
    payload_schema: str
    edge_count: int
    broken_count: int

    def to_json(self) -> dict[str, object]:
        return {
            "giver": self.parent_producer,
            "taker": self.child_producer,
            "schema": self.payload_schema,
            "edges": self.edge_count,
            "broken": self.broken_count,
        }


class ReceiptIndex:
    """After any sequence of updates, equal to a full scan of the same sources.

    One thread may update the index while any thread queries it. Each updating method returns the
    keys of the added, removed and changed receipts, and `version` increases on any change. A source
    is identified by its path string, so spell each path consistently.
    """

    def __init__(
        self,
        *,
        root: StrPath | None = None,
        catalog: StrPath | None = None,
        ignore_unrelated: bool = True,
        with_observations: bool = False,
    ) -> None:
        """Create an empty index.

        Proof paths and symlinks are confined to `root`. `catalog` overrides catalog discovery.
        `ignore_unrelated` suppresses warnings about JSON files that do not mention receipts.
        `with_observations` parses those files too, which `list_observations` needs.
        """
        self.version = 0
        self.lock = RLock()  # Hold it across several queries for a consistent view.
        self._root = None if root is None else os.path.abspath(root)
        self._read_options = ReadOptions(ignore_unrelated, with_observations)
        self._store = SourceStore()
        self._resolver = TrustResolver(self._store)
        self._catalog_selector = CatalogSelector(
            None if catalog is None else os.fspath(catalog), self._root
        )
        self._resolver.set_catalog(self._catalog_selector.catalog)
        self._problems: list[ReceiptProblem] | None = None

    def update(self, paths: Iterable[StrPath]) -> set[str]:
        """Read the `.json`, `.jsonl` and catalog files `paths`. Remove those that are missing."""
        names = dict.fromkeys(os.fspath(path) for path in paths)
        return self.set_file_blocks({name: self.read_file_blocks(name) for name in names})

    def read_file_blocks(self, path: str, saved_blocks: SourceBlocks = ()) -> SourceBlocks:
        """Parse the blocks of `path` that are neither in the index nor in `saved_blocks`."""
        previous_blocks = self._store.blocks.get(path, saved_blocks)
        return read_file_blocks(path, previous_blocks, self._read_options, self._root)

    def set_file_blocks(self, sources: dict[str, SourceBlocks]) -> set[str]:
        """Apply results of `read_file_blocks`, by path."""
        catalog_exists = {
            name: os.path.exists(name)
            for name in sources
            if self._catalog_selector.is_candidate(name)
        }
        with self.lock:
            return self._apply_changes(sources, catalog_exists)

    def remove_sources(self, sources: Iterable[StrPath]) -> set[str]:
        """Remove files or in-memory sources from the index."""
        names = [os.fspath(source) for source in sources]
        catalog_exists = dict.fromkeys(filter(self._catalog_selector.is_candidate, names), False)
        with self.lock:
            for name in names:
                self._store.memory_sources.pop(name, None)
            return self._apply_changes(dict.fromkeys(names, ()), catalog_exists)

    def set_jsonl_source(self, name: str, content: bytes) -> set[str]:
        """Set the in-memory JSONL source `name` to `content`. Parse only changed blocks."""
        blocks = read_jsonl_blocks(name, BytesIO(content), self._store.blocks.get(name, ()))
        return self._set_memory_source(name, content, blocks)

    def set_json_source(self, name: str, content: bytes) -> set[str]:
        """Set the in-memory source `name` to `content`, parsed as one JSON document."""
        return self._set_memory_source(name, content, read_json_blocks(name, content))

    def __len__(self) -> int:
        return len(self._resolver.receipts)

    @property
    def catalog(self) -> Catalog | None:
        return self._catalog_selector.catalog

    def get_receipt(self, key: str) -> Receipt | None:
        """Return the receipt `key`, or None. Lock-free, so the UI never waits for an update."""
        return self._resolver.receipts.get(key)

    def require_receipt(self, key: str) -> Receipt:
        """Return the receipt `key`. Raise `UnknownReceiptError` if there is none."""
        if receipt := self.get_receipt(key):
            return receipt
        raise UnknownReceiptError(
            f"No receipt has the id {format_excerpt(key)}. "
            "`missiondeck receipts list` shows the ids."
        )

    def list_receipts(self) -> list[Receipt]:
        """Return all receipts, oldest first."""
        with self.lock:
            return sorted(self._resolver.receipts.values(), key=EMISSION_ORDER)

    def list_goal_hashes(self) -> list[str | None]:
        """Return the goal hashes in use, including None if a receipt has no goal."""
        with self.lock:
            return list(self._resolver.aggregates.by_goal)

    def list_goal_receipts(self, goal_hash: str | None) -> list[Receipt]:
        """Return the receipts with `goal_hash`, oldest first."""
        with self.lock:
            return self._resolver.aggregates.list_goal_receipts(goal_hash)

    def list_source_copies(self, source: str) -> list[ReceiptCopy]:
        """Return the receipt copies stored in `source`."""
        with self.lock:
            return [copy for block in self._store.blocks.get(source, ()) for copy in block.copies]

    def counts(self) -> dict[Trust, int]:
        """Return the number of receipts at each trust level."""
        counts = dict.fromkeys(TRUST_LEVELS, 0)
        with self.lock:
            for (_, trust), count in self._resolver.aggregates.goal_trust_counts.items():
                counts[trust] += count
        return counts

    def count_goal_receipts(self, goal_hash: str | None) -> dict[Trust, int]:
        with self.lock:
            return {
                trust: self._resolver.aggregates.goal_trust_counts.get((goal_hash, trust), 0)
                for trust in TRUST_LEVELS
            }

    def list_producer_schemas(self) -> list[tuple[str, str]]:
        """Return the distinct `(producer, payload_schema)` pairs."""
        with self.lock:
            return sorted(self._resolver.aggregates.producer_schema_counts)

    def group_by_triage_code(self) -> dict[str, list[Receipt]]:
        with self.lock:
            return {code: list(group) for code, group in self._resolver.aggregates.by_code.items()}

    def explain_edges(self, receipt: Receipt) -> list[Edge]:
        with self.lock:
            return [
                explain_edge(receipt, ref, self.get_receipt(ref[0])) for ref in receipt.parent_refs
            ]

    def explain_status_refs(self, receipt: Receipt) -> list[Edge]:
        """Resolve the `parent_refs` inside the `needs_*` status of `receipt`."""
        copy = receipt.primary_copy
        with self.lock:
            return [
                explain_status_ref(copy, ref, self.get_receipt(ref[0])) for ref in copy.status_refs
            ]

    def list_citing_statuses(self, key: str) -> list[Receipt]:
        """Return the receipts whose `needs_*` status cites `key`, oldest first."""
        with self.lock:
            receipts = self._resolver.aggregates.by_status_parent_id.get(key, ())
            return sorted(receipts, key=EMISSION_ORDER)

    def list_open_statuses(self) -> list[ReceiptCopy]:
        """Return the unanswered unfinished statuses, and the last bare status of each file."""
        with self.lock:
            copies = [
                copy
                for group in self._resolver.aggregates.reports_by_goal.values()
                for receipt in group
                if (copy := receipt.primary_copy).status
                and copy.status.is_unfinished
                and not (receipt.error or is_answered(self._resolver, receipt))
            ]
            return sorted(copies + [statuses[-1] for statuses in self._store.iter_bare_statuses()])

    def list_observations(self) -> list[VerdictObservation]:
        """Return the unwrapped documents that state a verdict, by schema and then by location."""
        with self.lock:
            return sorted(item for items in self._store.observations.values() for item in items)

    def count_observations(self) -> int:
        with self.lock:
            return sum(map(len, self._store.observations.values()))

    def list_children(self, key: str) -> list[Receipt]:
        """Return the receipts that cite `key`, oldest first, including broken edges."""
        with self.lock:
            return sorted(self._resolver.children_by_parent_id.get(key, ()), key=EMISSION_ORDER)

    def is_answered(self, receipt: Receipt) -> bool:
        with self.lock:
            return is_answered(self._resolver, receipt)

    def is_suspect(self, receipt: Receipt) -> bool:
        """Return whether `receipt` is trusted, but differs from the digest that a child cites.

        Trust covers only a receipt's ancestors, so an edited parent keeps it. Lock-free.
        """
        causes = self._resolver.aggregates.by_own_cause
        return receipt.trust == "trusted" and RootCause("digest_mismatch", receipt.key) in causes

    def list_suspects(self) -> list[Receipt]:
        """Return the receipts for which `is_suspect` is true, oldest first."""
        with self.lock:
            receipts = {self.get_receipt(key) for _, key in self._resolver.aggregates.by_own_cause}
            return sorted(filter(self.is_suspect, filter(None, receipts)), key=EMISSION_ORDER)

    def has_bare_statuses(self) -> bool:
        with self.lock:
            return any(self._store.iter_bare_statuses())

    def list_question_goal_hashes(self) -> set[str | None]:
        """Return the goal hashes of all `needs_human` statuses."""
        with self.lock:
            copies = [entry.primary_copy for entry in self._resolver.aggregates.needing_supervisor]
            copies += (copy for statuses in self._store.iter_bare_statuses() for copy in statuses)
        return {copy.goal_hash for copy in copies if copy.question_origin}

    def assess_goals(self, goals: Iterable[MissionGoal]) -> list[GoalAssessment]:
        """Apply the rules for receipts under a Mission's goal to each of `goals`."""
        with self.lock:
            return assess_goals(self._resolver, self._store, self.problems(), goals)

    def problems(self, goal: str | None = None) -> list[ReceiptProblem]:
        """Return the broken chains and unanswered statuses, optionally only for `goal`."""
        with self.lock:
            if self._problems is None:
                # A bare status cannot be cited, so only a later one in its file supersedes it.
                last_statuses = (statuses[-1] for statuses in self._store.iter_bare_statuses())
                self._problems = find_problems(self._resolver, last_statuses)
            return [
                problem for problem in self._problems if goal is None or goal in problem.goal_hashes
            ]

    def list_handoffs(self) -> list[Handoff]:
        with self.lock:
            counts = self._resolver.aggregates.count_handoffs()
        handoffs = []
        for route in sorted({key[:3] for key in counts}):
            resolved_count = counts.get((*route, True), 0)
            broken_count = counts.get((*route, False), 0)
            handoffs.append(Handoff(*route, resolved_count + broken_count, broken_count))
        return handoffs

    def list_findings(self) -> list[Finding]:
        """Return all findings, sorted by file and line."""
        with self.lock:
            return sorted(
                self._iter_findings(),
                key=lambda finding: (finding.file, finding.line or 0, finding),
            )

    def list_structure_findings(self) -> list[Finding]:
        """Return the errors and warnings that each document would have in isolation."""
        return [
            finding
            for finding in self.list_findings()
            if finding.severity != "notice"
            and not finding.rule.startswith(_RESOLUTION_RULE_PREFIXES)
        ]

    def list_unreadable_files(self) -> list[Finding]:
        """Return a finding for each file that may hold receipts but could not be read."""
        with self.lock:
            return sorted(
                finding
                for finding in self._store.iter_findings()
                if (finding.rule, finding.severity) == ("receipt-unreadable", "warning")
            )

    def list_receipt_findings(self, receipt: Receipt) -> list[Finding]:
        """Return the warnings and notices about `receipt`. An invalid receipt has none."""
        if receipt.error:
            return []
        copy = receipt.primary_copy
        with self.lock:
            parser_findings = [
                finding
                for block in self._store.blocks.get(copy.source, ())
                for finding in block.findings
                if finding.line == copy.line
            ]
            return [*parser_findings, *self._iter_content_findings(copy)]

    def is_file_source(self, source: str) -> bool:
        """Return False if `source` is in memory, as a Mission's generated receipts are."""
        return source not in self._store.memory_sources

    def read_stored_bytes(self, copy: ReceiptCopy) -> bytes:
        """Read `copy` from its source. Raise `MissiondeckError` if it has changed."""
        with self.lock:
            return self._store.read_stored_bytes(copy)

    def read_document(self, copy: ReceiptCopy) -> Any:
        """Read and parse `copy`. Raise `MissiondeckError` if it has changed or is not JSON."""
        return parse_json_file(self.read_stored_bytes(copy))[0]

    def _set_memory_source(self, name: str, content: bytes, blocks: SourceBlocks) -> set[str]:
        with self.lock:
            self._store.memory_sources[name] = content
            return self._apply_changes({name: blocks}, {})

    def _apply_changes(
        self, sources: dict[str, SourceBlocks], catalog_exists: dict[str, bool]
    ) -> set[str]:
        added: list[ReceiptCopy] = []
        removed: list[ReceiptCopy] = []
        has_changed = False
        for name, blocks in sources.items():
            if blocks != self._store.blocks.get(name, ()):
                added_copies, removed_copies = self._store.replace_blocks(name, blocks)
                added += added_copies
                removed += removed_copies
                has_changed = True
        for path, exists in catalog_exists.items():
            if self._catalog_selector.update_candidate(path, exists=exists):
                self._resolver.set_catalog(self._catalog_selector.catalog)
                has_changed = True
        changed_keys = self._resolver.apply_changes(added, removed)
        if changed_keys or has_changed:
            self.version += 1
            self._problems = None
        return changed_keys

    def _iter_findings(self) -> Iterator[Finding]:
        yield from self._store.iter_findings()
        yield from iter_chain_findings(self._resolver)
        copies = [
            receipt.primary_copy
            for receipt in self._resolver.aggregates.with_checkable_content
            if not receipt.error
        ]
        copies += (status for statuses in self._store.iter_bare_statuses() for status in statuses)
        for copy in copies:
            yield from self._iter_content_findings(copy)
        # In a project without receipts, `failure_codes.json` may belong to another tool.
        if self._catalog_selector.warning and (
            not self._read_options.ignore_unrelated or self._store.has_receipt_sources()
        ):
            yield self._catalog_selector.warning

    def _iter_content_findings(self, copy: ReceiptCopy) -> Iterator[Finding]:
        yield from iter_content_findings(copy, self.catalog, self._root)
        yield from iter_status_ref_findings(self._resolver, copy)
