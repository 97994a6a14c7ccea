from datetime import timedelta

import pytest

from placet.domain.authority.manifest import Ceilings, Scope
from placet.domain.core.canonical import compute_digest
from placet.domain.jobs.gate_checks import check_dispatch
from support.jobs import OUTBOUND, JobHarness, make_per_request_providers

PROMPT, SOURCE = OUTBOUND.parts
LARGEST_PART_BYTES, BODY_BYTES = len(PROMPT[1]), len(OUTBOUND.body)


@pytest.fixture
def harness():
    """A harness with a permit for a primary and a fallback that declare the same bytes."""
    routing = {"order": ["lower-failure-probability"]}
    harness = JobHarness(
        providers=make_per_request_providers(first="0.01", second="0.02"), routing=routing
    )
    harness.submit()
    harness.permit()
    return harness


def get_rejection(harness, **changes):
    arguments = {
        "permit_id": harness.job.permit.id,
        "node": "primary",
        "destination": harness.registry.provider_destinations["acme"],
        "outbound": OUTBOUND,
        "ceilings": Ceilings(max_part_bytes=LARGEST_PART_BYTES, max_request_bytes=BODY_BYTES),
        "digest": compute_digest,
        "at": harness.job.permit.expires_at - timedelta(milliseconds=1),
    }
    return check_dispatch(harness.job, **arguments | changes)


def test_approved_bytes_pass_at_each_ceiling_and_until_the_permit_expires(harness):
    assert get_rejection(harness) is None
    assert get_rejection(harness, outbound=OUTBOUND._replace(parts=(SOURCE, PROMPT))) is None
    assert get_rejection(harness, at=harness.job.permit.expires_at) == "permit-expired"


@pytest.mark.parametrize(
    "changes",
    [
        {"body": OUTBOUND.body.replace(b"hello", b"hellp")},
        {"parts": ((Scope.PROMPT, b"Say hellp."), SOURCE)},
        {"parts": (PROMPT, (Scope.TOOL_OUTPUT, SOURCE[1]))},
        {"parts": (PROMPT, SOURCE, SOURCE)},
        {"parts": (PROMPT, SOURCE, (Scope.TOOL_INPUT, b""))},
        {"parts": (PROMPT,)},
    ],
    ids=["body", "part", "scope", "repeated", "added", "missing"],
)
def test_any_other_content_is_rejected(harness, changes):
    default_ceilings = Ceilings()
    assert (
        get_rejection(harness, outbound=OUTBOUND._replace(**changes), ceilings=default_ceilings)
        == "content-mismatch"
    )


@pytest.mark.parametrize(
    "ceiling", [{"max_part_bytes": LARGEST_PART_BYTES - 1}, {"max_request_bytes": BODY_BYTES - 1}]
)
def test_one_byte_over_a_ceiling_is_rejected_before_hashing(harness, ceiling):
    hashed = []
    assert (
        get_rejection(harness, ceilings=Ceilings(**ceiling), digest=hashed.append)
        == "content-too-large"
    )
    assert hashed == []


def test_another_node_destination_or_permit_is_rejected(harness):
    acme = harness.registry.provider_destinations["acme"]
    longer_retention = acme.privacy.replace(retention_days=1)
    assert get_rejection(harness, node="other") == "node-undeclared"
    assert get_rejection(harness, node="fallback") == "node-unreached"
    assert (
        get_rejection(harness, destination=acme.replace(url=f"{acme.url}2"))
        == "destination-mismatch"
    )
    assert (
        get_rejection(harness, destination=acme.replace(privacy=longer_retention))
        == "destination-mismatch"
    )
    assert get_rejection(harness, permit_id="j-2.permit.1") == "permit-mismatch"


def test_a_claim_spends_the_permit_and_the_fallback_needs_a_successor(harness):
    first = harness.job.permit
    harness.claim()
    assert get_rejection(harness) == "permit-spent"
    assert harness.claim() == []
    harness.settle("execution-failed", "refused")
    assert get_rejection(harness, node="fallback") == "permit-spent"
    assert harness.claim() == []

    [issued] = harness.authorize()
    assert (issued.permit.succeeds, issued.permit.grants) == (first.id, first.grants)
    assert get_rejection(harness, node="fallback") is None
