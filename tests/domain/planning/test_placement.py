import itertools

import pytest

from placet.domain.planning.placement import (
    PlacementJob,
    PlacementLimits,
    PlacementPolicy,
    decide_placement,
)

CAPABILITY_GAP = {"required_capability": "vision"}
NO_LOCAL = {"local_available": False}
CONSENT = {"external_consented": True, "remote_cost_microcents": 10_000_000}
OVER_CEILING = CONSENT | {"remote_cost_microcents": 10_000_001}


@pytest.mark.parametrize(
    ("job", "allow_external", "decision", "reason"),
    [
        ({"sensitivity": "classified"} | CAPABILITY_GAP | CONSENT, False, "local", "classified"),
        ({"sensitivity": "classified"} | NO_LOCAL | CONSENT, True, "blocked", "classified"),
        (CAPABILITY_GAP | CONSENT, False, "local", "external-forbidden"),
        (NO_LOCAL | CONSENT, False, "blocked", "external-forbidden"),
        (CAPABILITY_GAP | NO_LOCAL, True, "needs-consent", "capability-gap"),
        (NO_LOCAL, True, "needs-consent", "no-local-engine"),
        (CAPABILITY_GAP | OVER_CEILING, True, "needs-consent", "cost-ceiling"),
        (NO_LOCAL | OVER_CEILING, True, "needs-consent", "cost-ceiling"),
        (NO_LOCAL | {"external_consented": True}, True, "needs-consent", "cost-ceiling"),
        (CAPABILITY_GAP | CONSENT, True, "remote", "capability-gap"),
        (NO_LOCAL | CONSENT, True, "remote", "no-local-engine"),
        (
            CAPABILITY_GAP | {"local_has_capability": True} | OVER_CEILING,
            True,
            "local",
            "local-preferred",
        ),
        ({}, True, "local", "local-preferred"),
    ],
)
def test_the_first_matching_rule_decides(job, allow_external, decision, reason):
    job = PlacementJob(**{"local_available": True} | job)
    placement = decide_placement(job, PlacementLimits(allow_external=allow_external))
    assert (placement.decision, placement.reason) == (decision, reason)


def test_a_classified_job_is_never_placed_remotely():
    for is_available, has_capability, consented, allow_external in itertools.product(
        [True, False], repeat=4
    ):
        job = PlacementJob(
            sensitivity="classified",
            local_available=is_available,
            local_has_capability=has_capability,
            external_consented=consented,
            remote_cost_microcents=0,
            **CAPABILITY_GAP,
        )
        assert decide_placement(job, PlacementLimits(allow_external=allow_external)).decision in (
            "local",
            "blocked",
        )


def test_the_default_ceiling_is_ten_cents():
    assert PlacementPolicy().limits.cost_ceiling_microcents == 10_000_000
