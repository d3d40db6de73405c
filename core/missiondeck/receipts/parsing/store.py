"""The parsed blocks of all sources, and access to the stored bytes of a receipt copy."""

from collections.abc import Iterator
from hashlib import sha256

from missiondeck.common.findings import Finding
from missiondeck.common.strict_json import hash_normalized_json
from missiondeck.errors import MissiondeckError
from missiondeck.receipts.parsing.blocks import SourceBlocks, read_byte_range
from missiondeck.receipts.records import ReceiptCopy, VerdictObservation


class ReceiptChangedError(MissiondeckError):
    code = "RECEIPT_CHANGED"


class SourceStore:
    def __init__(self) -> None:
        self.blocks: dict[str, SourceBlocks] = {}
        self.memory_sources: dict[str, bytes] = {}
        self.observations: dict[str, list[VerdictObservation]] = {}
        # The subset of `blocks` that has findings or bare statuses.
        self._reportable_blocks: dict[str, SourceBlocks] = {}

    def replace_blocks(
        self, source: str, blocks: SourceBlocks
    ) -> tuple[list[ReceiptCopy], list[ReceiptCopy]]:
        """Set the `blocks` of `source`. Return the added copies and the removed copies."""
        previous_blocks = self.blocks.pop(source, ())
        self._reportable_blocks.pop(source, None)
        self.observations.pop(source, None)
        if blocks:
            self.blocks[source] = blocks
        for block in blocks:
            if block.findings or block.bare_statuses:
                self._reportable_blocks[source] = blocks
            if block.observations:
                self.observations.setdefault(source, []).extend(block.observations)
        if not previous_blocks:
            return [copy for block in blocks for copy in block.copies], []
        old = _list_unshared_copies(previous_blocks, blocks)
        new = _list_unshared_copies(blocks, previous_blocks)
        unchanged = set(old).intersection(new)
        added = [copy for copy in new if copy not in unchanged]
        removed = [copy for copy in old if copy not in unchanged]
        return added, removed

    def has_receipt_sources(self) -> bool:
        """Return whether any source has more than observations."""
        return any(block.has_marker for blocks in self.blocks.values() for block in blocks)

    def iter_findings(self) -> Iterator[Finding]:
        for blocks in self._reportable_blocks.values():
            for block in blocks:
                yield from block.findings

    def iter_bare_statuses(self) -> Iterator[list[ReceiptCopy]]:
        """Yield the bare statuses of each source that has any, in line order."""
        for blocks in self._reportable_blocks.values():
            if statuses := [status for block in blocks for status in block.bare_statuses]:
                yield statuses

    def read_stored_bytes(self, copy: ReceiptCopy) -> bytes:
        """Read the bytes of `copy`. Raise `ReceiptChangedError` if they have changed."""
        if copy.source in self.memory_sources:
            content = self.memory_sources[copy.source][copy.offset : copy.offset + copy.size]
        else:
            content = read_byte_range(copy.source, copy.offset, copy.size)
        if not copy.digests.startswith(sha256(content).digest()):
            raise ReceiptChangedError(
                f"{copy.location} has changed since it was read. Retry the command."
            )
        return content

    def hash_content(self, copy: ReceiptCopy) -> bytes | None:
        """Return the normalized hash of `copy`, or None if it is unparseable or has changed."""
        try:
            return hash_normalized_json(self.read_stored_bytes(copy))
        except MissiondeckError:
            return None


def _list_unshared_copies(blocks: SourceBlocks, other_blocks: SourceBlocks) -> list[ReceiptCopy]:
    """Return the copies in those `blocks` that are not also in `other_blocks`."""
    shared_ids = {id(block.copies) for block in other_blocks}
    return [copy for block in blocks if id(block.copies) not in shared_ids for copy in block.copies]
