"""A run's usage as budget amounts. Charges are derived from totals, so none is made twice."""

import time
from collections.abc import Iterable

from missiondeck.missions.domain.budget import MICROUNITS_PER_UNIT, format_amount
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol.contract import BudgetAmounts
from missiondeck.runs.records import Run
from missiondeck.supervisor.context import MissionRecords


def compute_amounts(run: Run, currency: str) -> BudgetAmounts:
    amounts: BudgetAmounts = {
        "modelTokens": run.usage.token_count,
        "toolCalls": run.usage.tool_call_count,
        "wallClockSeconds": int(run.get_elapsed_seconds(time.time())),
    }
    if run.usage.cost_usd is not None and currency == "USD":
        amounts["financialMicrounits"] = round(run.usage.cost_usd * MICROUNITS_PER_UNIT)
    return amounts


def compute_charge(run: Run, records: MissionRecords, item: WorkItem | None) -> BudgetAmounts:
    """Return the usage of `run` that is not yet charged, up to what the budget has left."""
    ledger = records.mission.ledger
    available = ledger.unreserved | (item.ledger.remaining if item else {})
    charge: BudgetAmounts = {}
    for dimension, total in compute_amounts(run, records.mission.currency).items():
        if run.role == "coordinator":
            work_total = sum(other.ledger.used.get(dimension, 0) for other in records.items)
            charged = ledger.used.get(dimension, 0) - work_total
        else:
            charged_ledger = item.ledger if item and run.role == "worker" else ledger
            charged = charged_ledger.used.get(dimension, 0)
        if (amount := min(total - charged, available.get(dimension, total))) > 0:
            charge[dimension] = amount
    return charge


def find_spent_budget(run: Run, team: Iterable[Run], records: MissionRecords) -> str | None:
    """Describe a limit of the Mission, or of the run's WorkItem, that usage has reached."""
    currency, item = records.mission.currency, records.find_item(run.work_id)
    scopes = [(records.mission.ledger, list(team)), *([(item.ledger, [run])] if item else [])]
    for ledger, runs in scopes:
        for dimension, limit in ledger.limits.items():
            total = sum(compute_amounts(other, currency).get(dimension, 0) for other in runs)
            if (used := max(total, ledger.used.get(dimension, 0))) >= max(limit, 1):
                amounts = (format_amount(dimension, amount, currency) for amount in (used, limit))
                return f"{' of '.join(amounts)} {dimension}"
    return None
