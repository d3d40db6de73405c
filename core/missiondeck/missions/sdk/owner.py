"""Approving and requesting changes through the SDK's `HumanControl`: the adapter's only writes."""

import sqlite3
from collections.abc import Awaitable, Callable, Iterable
from importlib import import_module
from typing import Any, Self
lazy import asyncio

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keys import PrivateKey, encode_base64url
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.approvals import (
    ACCEPTANCE_POLICY_VERSION,
    build_stale_revision_error,
)
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.domain.transitions import require_mission_state
from missiondeck.missions.errors import CommandRejectedError, StoreError
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.sdk.address import DATABASE_FILE_LOCK
lazy from missiondeck.missions.owner_key import unlock_key

SDK_PACKAGE = "missionweaveprotocol"

_MAX_FEEDBACK_LENGTH = 512


class ReadOnlySourceError(MissiondeckError):
    code = "READ_ONLY"


class SdkOwner:
    """A `MissionOwner` that signs as each Mission's recorded owner.

    The SDK stores no key for that owner, so any key is accepted.
    """

    def __init__(self, source: MissionSource, key: PrivateKey) -> None:
        self.source = source
        self.signing_key = key

    @classmethod
    def unlock(cls, source: MissionSource, passphrase: str) -> Self:
        return cls(source, unlock_key(source.get_signing_key_file(), passphrase))

    def sign_approval(
        self,
        mission: Mission,
        revision: int,
        hashes: Iterable[str],
        *,
        comments: str = "",
        conditions: Iterable[str] = (),
    ) -> JsonObject:
        """Approve `revision` and `hashes`, without the poll that `missiondeck.review` runs.

        The SDK's Approval has no conditions, so `conditions` are signed into its comments.
        """
        sorted_hashes = tuple(sorted(set(hashes)))
        # Given revision 0 or no hashes, the SDK signs whatever is submitted at that moment.
        if not revision or not sorted_hashes:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"The Approval has revision {revision} and {len(sorted_hashes)} Artifacts. "
                "Name the revision and the Artifacts that you reviewed.",
            )
        _, approval = self._call_sdk(
            mission,
            lambda control: control.approve(
                mission.id,
                mission_revision=revision,
                artifact_hashes=sorted_hashes,
                acceptance_policy_version=ACCEPTANCE_POLICY_VERSION,
                comments="\n".join([comments, *conditions]).strip() or None,
            ),
        )
        return dict(approval.model_dump(mode="json", by_alias=True))

    def request_changes(
        self, mission_id: str, revision: int, feedback: str, folder: ChangeSourceRef | None = None
    ) -> None:
        if folder:
            raise self._build_unsupported_error(f"attach the ACP folder {folder.path}")
        mission = self.source.get_view(mission_id).mission
        if revision != mission.revision:
            raise build_stale_revision_error(revision, mission)
        require_mission_state(CommandKind.REQUEST_CHANGES, mission)
        # In the SDK, a child can increment its parent's revision and leave the submission open.
        submitted_revision = mission.submission and mission.submission.revision
        if not submitted_revision:
            raise CommandRejectedError(
                "INVALID_STATE_TRANSITION",
                f"Mission {mission_id} has no submitted revision. Wait for its submission.",
            )
        if (length := len(feedback.strip())) > _MAX_FEEDBACK_LENGTH:
            raise CommandRejectedError(
                "PROTOCOL_VIOLATION",
                f"The feedback has {length} characters; the SDK's limit is "
                f"{_MAX_FEEDBACK_LENGTH} characters. Shorten it.",
            )
        self._call_sdk(
            mission,
            lambda control: control.request_changes(
                mission_id, feedback, mission_revision=submitted_revision
            ),
        )

    def post_message(self, mission_id: str, text: str, work_id: str | None = None) -> str:
        raise self._build_unsupported_error(f"post a Message to Mission {mission_id}")

    def _build_unsupported_error(self, action: str) -> ReadOnlySourceError:
        return ReadOnlySourceError(
            f"Cannot {action}: {self.source.name} is an SDK deployment. Use the SDK's own tools."
        )

    def _call_sdk(self, mission: Mission, operation: Callable[[Any], Awaitable[Any]]) -> Any:
        """Run `operation` on a `HumanControl` that acts as the owner of `mission`."""
        if mission.owner.type != "human":
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Mission {mission.id} is owned by {mission.owner.id}, which is not a human. "
                "Only its owner may approve it or request changes.",
            )
        # The SDK is an optional dependency that the type checker cannot resolve.
        sdk_control, sdk_core, sdk_store = (
            import_module(f"{SDK_PACKAGE}.{name}") for name in ("control", "core", "store")
        )
        public_key = self.signing_key.public_key
        identity = sdk_control.HumanIdentity(
            mission.owner.id,
            encode_base64url(self.signing_key.seed),
            public_key.base64url,
            public_key.key_id,
        )

        async def run_operation() -> Any:
            store = sdk_store.SQLStore(self.source.get_connection_url())
            try:
                return await operation(sdk_control.HumanControl(sdk_core.Core(store), identity))
            finally:
                await store.close()

        try:
            with DATABASE_FILE_LOCK:
                return asyncio.run(run_operation())
        except sdk_core.MissionWeaveProtocolError as error:
            raise CommandRejectedError(
                "INVALID_COMMAND", f"The SDK rejected the Command: {error}. Review again."
            ) from None
        except Exception as error:
            # The SDK and its drivers raise arbitrary types, which may quote the URL or stored text.
            reason = error if isinstance(error, sqlite3.Error) else type(error).__name__
            raise StoreError(
                f"The SDK failed on {self.source.name}: {reason}. Check your write access, "
                "then review again to see whether the Command took effect."
            ) from None
