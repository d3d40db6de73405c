"""Resolving faults on the owner's decision."""

from collections.abc import Collection

from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.service.integrity.faults import IntegrityFault
from missiondeck.missions.service.integrity.rows import list_record_rows
from missiondeck.missions.service.integrity.verifier import Verification, Verifier


def acknowledge_faults(verifier: Verifier, shown_faults: Collection[IntegrityFault]) -> None:
    """Accept `shown_faults`. The caller must have authenticated the owner.

    A valid history replaces the checkpoint, and its records are rebuilt. A tree with an invalid
    history is left unchanged, and stays no-go.
    """
    shown_keys = {fault.key for fault in shown_faults}
    for scope in sorted({fault.scope for fault in shown_faults}):  # The Organization is first.
        with verifier.store.begin_write(scope or None) as store:
            with verifier.checkpoint.begin_read() as checkpoint:
                verification = Verification(verifier, checkpoint, store, scope)
                faults = [item for item in verification.find_faults() if not item.is_acknowledged]
            if new_faults := [fault for fault in faults if fault.key not in shown_keys]:
                raise CommandRejectedError(
                    "REVISION_CONFLICT",
                    f"The store changed after the faults were listed: {new_faults[0].cause}. "
                    "Run the command again.",
                )
            # The checkpoint of a deleted tree is kept, so that an older copy cannot replace it.
            if all(fault.rule != "deleted" for fault in faults):
                replay = verification.restart()
                history_faults = [fault for fault in replay.advance() if fault.scope == scope]
                # The Organization's replay continues after a fault, so its result is complete.
                if not (scope and history_faults):
                    _adopt_history(verifier, replay)
                    faults = [fault for fault in faults if fault.rule != "rollback"]
                faults += history_faults
            # An edited record is rebuilt instead, so that the same edit is reported again.
            keys = (fault.key for fault in faults if fault.rule != "state")
            verifier.owner_log.add_acknowledgements(keys)


def _adopt_history(verifier: Verifier, replay: Verification) -> None:
    """Replace the scope's stored records and its checkpoint with the result of `replay`."""
    verified, store = replay.verified, replay.store
    for group_id in {row[0] for row in list_record_rows(store, verified.scope)}:
        store.execute_sql("DELETE FROM records WHERE group_id = ?", [group_id])
    for record in verified.changed_records:
        store.put_record(record)
    with verifier.checkpoint.begin_write() as checkpoint:
        checkpoint.delete_scope(verified.scope)
        checkpoint.apply_update(verified)
