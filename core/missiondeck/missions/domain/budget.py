"""Budgets and permissions. A WorkItem or child Mission never has more than its parent."""

from collections.abc import Iterable, Mapping
from copy import replace

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol.contract import (
    NO_BUDGET_EXTENSION,
    BudgetAmounts,
    BudgetDimension,
    ResourceGrant,
    WorkContract,
)
from missiondeck.missions.protocol.references import StoredModel

MICROUNITS_PER_UNIT = 1_000_000
_WIRE_KEYS: dict[BudgetDimension, str] = {
    "modelTokens": "modelTokenLimit",
    "toolCalls": "toolCallLimit",
    "computeSeconds": "computeSecondsLimit",
    "wallClockSeconds": "wallClockSecondsLimit",
    "externalActions": "externalSideEffectLimit",
}


def get_contract_limits(contract: WorkContract) -> BudgetAmounts:
    if NO_BUDGET_EXTENSION in contract.extensions:
        return {}
    budget = contract.budget
    wire_budget = budget.to_wire()
    limits = {
        dimension: wire_budget[name]
        for dimension, name in _WIRE_KEYS.items()
        if name in wire_budget
    }
    if budget.financial_limit is not None:
        limits["financialMicrounits"] = round(budget.financial_limit * MICROUNITS_PER_UNIT)
    return limits


def build_wire_budget(limits: Mapping[BudgetDimension, int], currency: str) -> JsonObject:
    budget: JsonObject = {name: limits[key] for key, name in _WIRE_KEYS.items() if key in limits}
    if "financialMicrounits" in limits:
        budget |= {
            "currency": currency,
            "financialLimit": limits["financialMicrounits"] / MICROUNITS_PER_UNIT,
        }
    return budget


def format_amount(dimension: BudgetDimension, amount: int, currency: str) -> str:
    if dimension == "financialMicrounits":
        return f"{amount / MICROUNITS_PER_UNIT:,.2f} {currency}"
    return f"{amount:,}"


class BudgetLedger(StoredModel):
    """Limits and usage. A dimension with no limit uses the parent's, or is unlimited at the root.

    `reserved` is the unspent part of the limits of the unresolved WorkItems.
    """

    limits: BudgetAmounts = {}
    used: BudgetAmounts = {}
    reserved: BudgetAmounts = {}

    @property
    def remaining(self) -> BudgetAmounts:
        return {key: limit - self.used.get(key, 0) for key, limit in self.limits.items()}

    @property
    def unreserved(self) -> BudgetAmounts:
        """The amounts that are neither used nor reserved."""
        return {key: amount - self.reserved.get(key, 0) for key, amount in self.remaining.items()}

    @property
    def exhausted_dimensions(self) -> list[BudgetDimension]:
        return [key for key, amount in self.remaining.items() if amount <= 0 < self.limits[key]]

    def charge_usage(self, usage: BudgetAmounts) -> BudgetLedger:
        return replace(self, used=_add_amounts(self.used, usage, 1))

    def reserve_amounts(self, amounts: BudgetAmounts) -> BudgetLedger:
        return replace(self, reserved=_add_amounts(self.reserved, amounts, 1))

    def release_amounts(self, amounts: BudgetAmounts) -> BudgetLedger:
        if not amounts:
            return self
        return replace(self, reserved=_add_amounts(self.reserved, amounts, -1))


def find_budget_shortfall(requested: BudgetAmounts, available: BudgetAmounts) -> str | None:
    """Describe the first dimension in which `requested` exceeds `available`, if any."""
    for dimension, amount in requested.items():
        if amount > available.get(dimension, amount):
            return f"{amount:,} {dimension} requested, {available[dimension]:,} left"
    return None


def find_missing_permission(
    requested: Iterable[ResourceGrant], granted: Iterable[ResourceGrant]
) -> str | None:
    """Describe the first `requested` operation that `granted` lacks. Constraints can be added."""
    granted = list(granted)
    for grant in requested:
        for operation in grant.operations:
            if not any(_is_allowed(candidate, grant, operation) for candidate in granted):
                return f"{operation} on {grant.resource}"
    return None


def _is_allowed(granted: ResourceGrant, requested: ResourceGrant, operation: str) -> bool:
    return (
        granted.resource == requested.resource
        and operation in granted.operations
        and granted.constraints.items() <= requested.constraints.items()
    )


def _add_amounts(totals: BudgetAmounts, amounts: BudgetAmounts, sign: int) -> BudgetAmounts:
    return totals | {key: totals.get(key, 0) + sign * amount for key, amount in amounts.items()}
