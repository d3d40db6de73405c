"""Parses budgets and durations as people type them: `$5`, `2h`, `500k`, `toolCalls=1.5k`."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import get_args

from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.contract import BudgetAmounts, BudgetDimension

_MAX_AMOUNT = 2**53 - 1
_MAX_DURATION_SECONDS = 100 * 365 * 86_400
_MAX_TEXT_LENGTH = 100
_MICROUNITS_PER_DOLLAR = 1_000_000
_DIMENSIONS: tuple[BudgetDimension, ...] = get_args(BudgetDimension)
_TIME_DIMENSIONS = ("computeSeconds", "wallClockSeconds")
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

# A comma must separate thousands, so that `1,5` is not read as 15.
_NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+(?:_[0-9]+)*)(?:\.[0-9]+)?|\.[0-9]+"
_COUNT = rf"({_NUMBER})([kmb]?)"
_TIME_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"
_DURATION_PART = rf"({_NUMBER}) ?({_TIME_UNIT})(?![a-z])"
_MONEY = rf"\$ ?{_COUNT}|{_COUNT} ?(?:\$|usd|dollars?)"
# Amounts are separated by whitespace or commas. A unit may follow its number after a space.
_SEPARATOR = r"(?:,?\s+|,(?![0-9]{3}\b))(?=[$.0-9]|\w+=)"
_BUDGET_SYNTAX = (
    "Write money as $5 or 5usd (quote $ in a shell), time as 2h, tokens as 500k, "
    "or DIMENSION=N such as toolCalls=900"
)


class InvalidAmountError(CommandRejectedError, ValueError):
    """A `ValueError`, so that a pydantic validator reports it for its field."""

    def __init__(self, message: str) -> None:
        super().__init__("SCHEMA_VALIDATION_FAILED", message)


def parse_budget(terms: str | Iterable[str]) -> BudgetAmounts:
    """Parse `terms`, each of which has one or more amounts. A dimension may occur only once."""
    budget: BudgetAmounts = {}
    for term in [terms] if isinstance(terms, str) else terms:
        for text in re.split(_SEPARATOR, term.strip()):
            dimension, amount = _parse_budget_term(text)
            if dimension in budget:
                raise InvalidAmountError(
                    f"{text!r} repeats the dimension {dimension}. Give it once, such as 1h30m"
                )
            budget[dimension] = amount
    return budget


def normalize_budget(value: object) -> object:
    """Convert the typed amounts in a brief's `budget`. Other values are left to its validation."""
    if isinstance(value, Mapping):
        return {
            key: parse_amount(key, amount)
            if key in _DIMENSIONS and isinstance(amount, str)
            else amount
            for key, amount in value.items()
        }
    if isinstance(value, str) or (
        isinstance(value, list | tuple) and all(isinstance(term, str) for term in value)
    ):
        return parse_budget(value)
    return value


def parse_amount(dimension: BudgetDimension, text: str) -> int:
    """Parse `text` in the unit of `dimension`. A plain number is already in that unit."""
    amount: Decimal | None
    if dimension in _TIME_DIMENSIONS:
        amount, example = _match_duration(text), "2h or 7200"
    elif dimension == "financialMicrounits":
        amount, example = _match_money(text), "$5 or 5000000"
    else:
        amount, example = None, "500k or 500000"
    if amount is None and (amount := _match_count(text)) is None:
        raise InvalidAmountError(
            f"{text[:_MAX_TEXT_LENGTH]!r} is not an amount of {dimension}. Write it as {example}"
        )
    return _to_integer(amount, text, _MAX_AMOUNT)


def find_duration_seconds(text: str) -> int | None:
    """Return the seconds of a duration such as `2h`, `1h30m` or `in 3 days`, or else None."""
    seconds = _match_duration(text.strip().removeprefix("in ").removeprefix("+"))
    if seconds is None:
        return None
    if not seconds:
        raise InvalidAmountError(f"The duration {text!r} is zero. Write at least 1s")
    return _to_integer(seconds, text, _MAX_DURATION_SECONDS)


def _parse_budget_term(text: str) -> tuple[BudgetDimension, int]:
    name, separator, value = text.partition("=")
    if separator:
        if name not in _DIMENSIONS:
            raise InvalidAmountError(
                f"{name[:_MAX_TEXT_LENGTH]!r} is not a budget dimension. "
                f"Choose from {', '.join(_DIMENSIONS)}"
            )
        return name, parse_amount(name, value)
    if _match_money(text) is not None:
        return "financialMicrounits", parse_amount("financialMicrounits", text)
    # `2M` is a count and `2m` is a duration. A plain number is refused: a shell expands $50 to 0.
    if match := re.fullmatch(r"(.+?) ?tokens?|([0-9.,_]+[kKMbB])", text):
        return "modelTokens", parse_amount("modelTokens", match[1] or match[2])
    if _match_duration(text) is not None:
        return "wallClockSeconds", parse_amount("wallClockSeconds", text)
    raise InvalidAmountError(f"{text[:_MAX_TEXT_LENGTH]!r} is not a budget. {_BUDGET_SYNTAX}")


def _match_count(text: str) -> Decimal | None:
    match = _match_whole_text(_COUNT, text)
    return match and _to_decimal(match[1]) * _MULTIPLIERS[match[2]]


def _match_money(text: str) -> Decimal | None:
    if match := _match_whole_text(_MONEY, text):
        number, suffix = (group for group in match.groups() if group is not None)
        return _to_decimal(number) * _MULTIPLIERS[suffix] * _MICROUNITS_PER_DOLLAR
    return None


def _match_duration(text: str) -> Decimal | None:
    if match := _match_whole_text(rf"(?:{_DURATION_PART} ?)+", text):
        parts = re.findall(_DURATION_PART, match[0])
        return Decimal(
            sum(_to_decimal(count) * _SECONDS_PER_UNIT[unit[0]] for count, unit in parts)
        )
    return None


def _match_whole_text(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text.strip().lower()) if len(text) <= _MAX_TEXT_LENGTH else None


def _to_decimal(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _to_integer(amount: Decimal, text: str, maximum: int) -> int:
    if amount > maximum:
        raise InvalidAmountError(f"{text!r} is {amount:,.0f} units; the limit is {maximum:,}")
    if amount != amount.to_integral_value():
        raise InvalidAmountError(f"{text!r} is {amount} units, which is not a whole number")
    return int(amount)
