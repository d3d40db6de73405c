"""Verifies signatures in worker processes, while a replay continues as if they were valid."""

from collections import deque
from concurrent.futures import Executor, Future
from typing import NamedTuple

from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject, get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.signer import has_valid_signature

_BATCH_SIZE = 500
_MAX_PENDING_BATCHES = 32


class SignatureClaim(NamedTuple):
    document: JsonObject
    key: PublicKey
    signed_at: str
    # The expected digest of the signed bytes, if any.
    digest: str | None = None


class SignatureQueue:
    """A result that was computed with this queue counts only if `confirm_claims` returns true."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._batch: list[SignatureClaim] = []
        self._futures: deque[Future[bool]] = deque()
        self._is_valid = True

    def add_claim(self, claim: SignatureClaim) -> None:
        self._batch.append(claim)
        if len(self._batch) >= _BATCH_SIZE:
            self._futures.append(self._executor.submit(_verify_claims, self._batch))
            self._batch = []
            if len(self._futures) > _MAX_PENDING_BATCHES:
                self._is_valid &= self._futures.popleft().result()

    def confirm_claims(self) -> bool:
        """Wait for the workers, and return whether every claim is valid."""
        return (
            self._is_valid
            and _verify_claims(self._batch)
            and all(future.result() for future in self._futures)
        )


def _verify_claims(claims: list[SignatureClaim]) -> bool:
    return all(map(_is_valid_claim, claims))


def _is_valid_claim(claim: SignatureClaim) -> bool:
    try:
        content = get_signing_bytes(claim.document)
    except CanonicalJsonError:
        return False
    if claim.digest is not None and claim.digest != compute_digest(content):
        return False
    return has_valid_signature(claim.document, claim.key, claim.signed_at, content)
