"""A budget caps every key whose name matches in any letter case."""

import asyncio

import pytest

from placet.domain.registry.configuration import Rules
from placet.domain.registry.state import RulesApplied
from support.audits import (
    edit_event_field,
    export_live_ledger,
    find_event_index,
    replay_leaves,
    verify_leaves,
    verify_live_ledger,
)
from support.server import make_job_request


def build_rules(acme, budget_key):
    """Return rules under which `budget_key` can pay for two requests."""
    provider = acme.config()
    prices = provider["models"]["acme-large"]["prices"]
    prices["rates"] = {name: {"amount": 0} for name in prices["rates"]}
    prices["rates"]["request"] = {"amount": "0.25"}
    budget = {"name": "support", "period": "month", "limit": "0.50", "key": budget_key}
    return {"providers": {"acme": provider}, "budgets": [budget]}


async def count_completed(client, job_count):
    jobs = await asyncio.gather(*(client.run(make_job_request()) for _ in range(job_count)))
    assert {view.reason for view in jobs} <= {None, "budget-exceeded"}
    return sum(view.status == "completed" for view in jobs)


async def assert_audit_passes(placet, output_directory):
    assert (await verify_live_ledger(placet)).passed
    await export_live_ledger(placet, output_directory)
    leaves = (output_directory / "events.jsonl").read_bytes().splitlines()
    assert replay_leaves(leaves).status == "passed"


@pytest.fixture(autouse=True)
async def consent(placet, acme):
    await placet.consent("acme", max_per_job=100, max_total=100)


async def test_a_key_that_is_created_after_the_budget_is_capped_from_its_first_job(placet, acme):
    placet.configure(**build_rules(acme, "Support-Bot"))
    await placet.client.service.status()
    async with await placet.create_client("support-bot") as client:
        assert await count_completed(client, 4) == 2
    [budget] = (await placet.client.service.spend()).budgets
    assert (budget.key, budget.remaining.exact) == ("support-bot", 0)
    assert (await placet.client.service.status()).problems == ()


async def test_keys_that_differ_only_in_case_share_one_cap(placet, acme, tmp_path):
    placet.configure(**build_rules(acme, "Support-Bot"))
    async with await placet.create_client("support-bot") as first:
        assert await count_completed(first, 1) == 1
        async with await placet.create_client("Support-Bot") as second:
            assert await count_completed(second, 3) == 1
            placet.configure(**build_rules(acme, "Support-Bot"))  # a reload keeps the account
            assert await count_completed(second, 1) == await count_completed(first, 1) == 0
    assert await count_completed(placet.client, 1) == 1
    await assert_audit_passes(placet, tmp_path / "export")

    # Each key spent 0.25, so only their sum exceeds this limit.
    leaves = (tmp_path / "export" / "events.jsonl").read_bytes().splitlines()
    index = find_event_index(leaves, "rules-applied", -1)
    lowered = edit_event_field(leaves, index, "data.rules.budgets.0.limit", "1/3")
    assert "limit-exceeded" in {error.code for error in verify_leaves(lowered).problems}


async def test_spending_under_an_unresolved_budget_still_verifies_and_counts(
    placet, acme, tmp_path, monkeypatch
):
    """Release 0.1.0 recorded the budget as typed, and it capped nothing."""
    registry, rules = placet.server.control.registry, build_rules(acme, "Support-Bot")
    async with await placet.create_client("support-bot") as client:
        with monkeypatch.context() as patch:
            patch.setattr(registry, "sync_configuration", registry.refresh)
            events = iter([[RulesApplied(rules=Rules(**rules))]])
            await registry.commit_change("apply-rules", lambda *_: next(events, []))
            assert await count_completed(client, 3) == 3
        placet.configure(**rules)
        assert await count_completed(client, 1) == 0
    await assert_audit_passes(placet, tmp_path / "export")


async def test_a_budget_for_a_person_or_a_revoked_key_is_reported(placet, acme):
    async with await placet.create_client("support-bot", person="Sam") as client:
        placet.configure(**build_rules(acme, "sam"))
        [error] = (await placet.client.service.status()).problems
        assert "The budget support caps nothing" in error
        assert "sam is a person; set `key` to one of their keys: support-bot" in error
        [redacted] = (await client.service.status()).problems
        assert "support" not in redacted

    placet.configure(**build_rules(acme, "support-bot"))
    assert (await placet.client.service.status()).problems == ()
    await placet.client.keys.revoke("support-bot")
    [error] = (await placet.client.service.status()).problems
    assert "no active key is named support-bot" in error
