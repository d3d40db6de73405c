"""Budgets and deadlines as people type them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiondeck.missions.amounts import InvalidAmountError, find_duration_seconds, parse_budget
from missiondeck.missions.briefs import MissionBrief, WorkBrief
from tests.support.missions import expect_rejection

BRIEF_FIELDS = {"objective": "Ship", "done": ["Works"], "coordinator": "lead"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$5", {"financialMicrounits": 5_000_000}),
        ("$1,200.07", {"financialMicrounits": 1_200_070_000}),
        ("0.5 USD", {"financialMicrounits": 500_000}),
        ("$2k", {"financialMicrounits": 2_000_000_000}),
        ("500k", {"modelTokens": 500_000}),
        ("1.5M", {"modelTokens": 1_500_000}),
        ("2m tokens", {"modelTokens": 2_000_000}),
        ("500,000 tokens", {"modelTokens": 500_000}),
        ("2m", {"wallClockSeconds": 120}),
        ("1h30m", {"wallClockSeconds": 5400}),
        ("2 hours", {"wallClockSeconds": 7200}),
        ("modelTokens=2m", {"modelTokens": 2_000_000}),
        ("computeSeconds=2m", {"computeSeconds": 120}),
        ("financialMicrounits=40000000", {"financialMicrounits": 40_000_000}),
        (
            "$5, 500k tokens 2h toolCalls=0",
            {
                "financialMicrounits": 5_000_000,
                "modelTokens": 500_000,
                "wallClockSeconds": 7200,
                "toolCalls": 0,
            },
        ),
    ],
)
def test_typed_budget_is_parsed(text, expected):
    assert parse_budget(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "0", "5", ".50", "-5k", "$-5", "1,5k", "€5", "5x", "$5 $6", "tokens=5"),
        *("toolCalls=1.5", "toolCalls=$5", "modelTokens=2h", "$" + "9" * 20, "1h" * 10_000),
    ],
    ids=lambda text: text[:20],
)
def test_ambiguous_or_invalid_budget_is_rejected(text):
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        parse_budget(text)


@given(st.text("0123456789$.,_ kmMhds=", max_size=12))
def test_any_text_gives_integers_or_an_amount_error(text):
    try:
        amounts = [*parse_budget(text).values(), find_duration_seconds(text) or 0]
    except InvalidAmountError as error:
        assert str(error)
    else:
        assert all(type(amount) is int and 0 <= amount < 2**53 for amount in amounts)


@pytest.mark.parametrize(
    "budget", ["$5 500k", ["$5", "500k"], {"financialMicrounits": "$5", "modelTokens": "500k"}]
)
def test_briefs_accept_typed_amounts(budget):
    expected = {"financialMicrounits": 5_000_000, "modelTokens": 500_000}
    earliest = datetime.now(UTC) + timedelta(hours=2)
    limits = {"budget": budget, "deadline": "2h"}
    for brief in (MissionBrief(**BRIEF_FIELDS, **limits), WorkBrief(goal="Build", **limits)):
        assert brief.budget == expected
        assert earliest <= brief.deadline <= datetime.now(UTC) + timedelta(hours=2)


def test_invalid_option_names_its_field_and_value():
    with expect_rejection("SCHEMA_VALIDATION_FAILED", r"budget.*'0' is not a budget.*quote \$"):
        MissionBrief.from_options(["0"], [], **BRIEF_FIELDS)
