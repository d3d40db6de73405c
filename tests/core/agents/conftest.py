import pytest

from tests.support.agents import AgentTeam


@pytest.fixture
async def team(harness):
    budget, permissions = {"modelTokens": 1000}, {"db:orders": ["read", "write"]}
    async with AgentTeam(harness, budget=budget, permissions=permissions) as team:
        yield team
