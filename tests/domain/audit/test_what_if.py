"""Past jobs under another policy or price list."""

from fractions import Fraction

import orjson
import pytest

from placet.adapters.audit.temporary_store import open_temporary_store
from placet.domain.audit.what_if import extract_routing_sections, simulate_policy
from placet.domain.errors import BadInput
from placet.domain.registry.configuration import Configuration
from support.audits import ledgers, read_stored_leaves

ACME = ledgers.RULES["providers"]


def build_ledger_with_sent_and_blocked_jobs(rules=ledgers.RULES):
    builder = ledgers.LedgerBuilder(rules)
    builder.consent()
    sent_job_ids = [builder.advance(builder.advance(builder.submit())).state.id for _ in range(3)]
    builder.advance(builder.submit(sensitivity="classified"))
    return builder.leaves, sent_job_ids


LEAVES, SENT_JOB_IDS = build_ledger_with_sent_and_blocked_jobs()


def simulate(leaves=LEAVES, **sections):
    with open_temporary_store() as store:
        return simulate_policy(
            leaves, store, extract_routing_sections(Configuration(**sections), "policy.yaml")
        )


def sum_recorded_expected_costs(leaves):
    events = [orjson.loads(leaf) for leaf in leaves]
    facts = {
        event["stream"]: event["data"]["value"]
        for event in events
        if event["type"] == "fact-stored"
    }
    routes = [
        facts[f"fact/{event['data']['route']}"]
        for event in events
        if event["type"] == "route-decided"
    ]
    return sum(Fraction(route["plan"]["expected_cost"]) for route in routes if "plan" in route)


def test_the_same_rules_change_nothing():
    report = simulate(providers=ACME)
    assert (report.jobs, report.moved, report.expected_cost.change.exact) == (4, 0, 0)
    assert (report.sent_off_device.recorded, report.blocked.alternative) == (3, 1)


def test_a_price_list_changes_the_expected_cost_exactly():
    report = simulate(
        providers={"acme": ledgers.build_provider_rules("https://acme.example/v1", "1", "5")}
    )
    assert report.moved == 0
    assert report.expected_cost.change.exact == -sum_recorded_expected_costs(LEAVES) * 2 / 3


def test_simulation_with_a_cheaper_provider_matches_a_ledger_recorded_under_those_rules():
    providers = ACME | {
        "cheap": ledgers.build_provider_rules("https://cheap.example/v1", "0.1", "1/3")
    }
    report = simulate(providers=providers)
    actual_leaves, _ = build_ledger_with_sent_and_blocked_jobs({"providers": providers})
    [move] = report.moves
    assert (move.recorded[0], move.alternative[0]) == ("acme/large", "cheap/large")
    assert list(move.jobs) == SENT_JOB_IDS
    assert report.expected_cost.alternative.exact == sum_recorded_expected_costs(actual_leaves)


def test_a_policy_that_confines_jobs_keeps_them_all_on_the_device():
    report = simulate(read_stored_leaves(), placement={"allow_external": False})
    assert report.sent_off_device.recorded > 0
    assert (report.sent_off_device.alternative, report.may_leave_device.alternative) == (0, 0)
    assert report.expected_cost.alternative.exact == 0


def test_file_without_routing_sections_or_with_another_currency_is_rejected():
    with pytest.raises(BadInput, match="no section in it affects routing"):
        simulate(budgets=[])
    with pytest.raises(BadInput, match="cannot be added to EUR"):
        simulate(planning={"currency": "EUR"})
