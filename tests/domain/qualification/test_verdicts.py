from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placet.domain.core.canonical import compute_digest
from placet.domain.core.rational import Fraction
from placet.domain.qualification.admission import Verdict
from placet.domain.qualification.binding import Binding, diff_bindings
from placet.domain.qualification.metric_display import build_metric_row
from placet.domain.qualification.metrics import MEDIAN, P95, compute_quantile
from placet.domain.qualification.samples import CheckResult, Sample
from placet.domain.qualification.setup import Setup, ThermalState
from placet.domain.qualification.verdicts import aggregate_verdicts, qualify
from support.benchmarks import (
    AT,
    SNAPSHOT,
    make_benchmark_plan,
    make_passing_sample,
    make_policy,
    make_qualification,
)

PLAN = make_benchmark_plan(make_policy())


def list_verdicts(result):
    return [category.finding.verdict for category in result.categories]


def get_metric(result, name):
    return next(metric for metric in result.categories[0].metrics if metric.metric == name)


def override_measurements(predicate, **changes):
    def change(step, sample):
        measurements = sample.measurements
        return (
            sample.replace(measurements=measurements.replace(**changes))
            if predicate(step)
            else sample
        )

    return change


def override_outcome(outcome, *tasks):
    return lambda step, sample: (
        Sample(index=sample.index, outcome=outcome) if step.task in tasks else sample
    )


def override_checks(result, *tasks):
    return lambda step, sample: (
        sample.replace(checks=dict.fromkeys(step.checks, result)) if step.task in tasks else sample
    )


def test_every_metric_exactly_on_its_limit_qualifies_with_thermal_unknown():
    result = make_qualification()
    assert list_verdicts(result) == ["qualified", "qualified"]
    *limited, thermal = result.categories[0].metrics
    assert all(metric.value == metric.limit for metric in limited)
    assert (thermal.value, thermal.standing) == (None, "reported")


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_startup_ms": 899}, "startup-p95-ms"),
        ({"max_first_token_ms": "199.999"}, "first-token-p95-ms"),
        ({"min_tokens_per_second": 41}, "tokens-per-second"),
        ({"min_sustained_tokens_per_second": 41}, "sustained-tokens-per-second"),
        ({"min_stable_context_tokens": 16385}, "stable-context-tokens"),
        ({"max_memory_bytes": 2**30 - 1}, "memory-bytes"),
        ({"max_memory_pressure": "1/17"}, "memory-pressure"),
        ({"max_accelerator_pressure": "0.49"}, "accelerator-pressure"),
        ({"max_energy_mwh": "9.9"}, "energy-p95-mwh"),
    ],
)
def test_one_unit_past_a_limit_rejects_that_category_alone(limit, reason):
    result = make_qualification(policy=make_policy(**limit))
    assert list_verdicts(result) == ["rejected", "qualified"]
    assert result.categories[0].reasons == (f"{reason}-missed",)
    assert result.verdict == "qualified"


@pytest.mark.parametrize("outcome", ["timed-out", "interrupted", "validator-failed"])
def test_a_failure_stays_in_the_result_as_an_exact_ratio(outcome):
    result = make_qualification(override_outcome(outcome, "mechanical-3"))
    assert result.categories[0].reasons == ("completed-samples-missed", "failure-ratio-missed")
    # 20 tasks, 3 cold starts and 4 sustained rounds.
    assert get_metric(result, "failure-ratio").value == Fraction(1, 27)
    lenient = make_policy(min_samples=19, max_failure_ratio="1/27")
    assert (
        list_verdicts(
            make_qualification(override_outcome(outcome, "mechanical-3"), policy=lenient)
        )[0]
        == "qualified"
    )


def test_a_sample_never_started_is_no_attempt_and_too_few_attempts_is_inconclusive():
    result = make_qualification(override_outcome("cancelled", "mechanical-19"))
    assert list_verdicts(result) == ["inconclusive", "qualified"]
    assert get_metric(result, "failure-ratio").value == 0


def test_a_metric_missing_on_one_sample_is_unknown():
    result = make_qualification(
        override_measurements(lambda step: step.task == "security-0", output_tokens=None)
    )
    assert list_verdicts(result) == ["qualified", "inconclusive"]
    assert result.categories[1].reasons == ("tokens-per-second-unknown",)


def test_warmups_affect_no_metric():
    slow = override_measurements(
        lambda step: step.kind == "warmup", first_token_us=10**9, memory_bytes=2**40
    )
    assert make_qualification(slow) == make_qualification()


@pytest.mark.parametrize(
    ("changes", "structured_rate", "unstructured_rate"),
    [
        ({"output_tokens": 101}, 40, 100),
        ({"output_tokens": 63}, 40, 40),
        ({"output_tokens": 101, "called_tools": True}, 40, 40),
    ],
)
def test_throughput_counts_only_long_responses_with_no_schema_or_tool_call(
    changes, structured_rate, unstructured_rate
):
    result = make_qualification(override_measurements(lambda step: step.task, **changes))
    metrics = [
        {metric.metric: metric.value for metric in category.metrics}
        for category in result.categories
    ]
    assert [values["tokens-per-second"] for values in metrics] == [
        structured_rate,
        unstructured_rate,
    ]


def test_observed_thermal_degradation_rejects():
    hot = override_measurements(
        lambda step: step.task == "mechanical-9", thermal=ThermalState.DEGRADED
    )
    assert list_verdicts(make_qualification(hot)) == ["rejected", "qualified"]


def test_accelerator_pressure_is_unknown_with_an_accelerator_and_not_applicable_without():
    unmeasured = override_measurements(lambda step: True, accelerator_pressure=None)
    assert make_qualification(unmeasured).verdict == "inconclusive"
    result = make_qualification(unmeasured, host=SNAPSHOT.replace(accelerators=()))
    assert get_metric(result, "accelerator-pressure").standing == "not-applicable"
    assert result.verdict == "qualified"


def test_nine_passes_in_ten_qualify_and_one_fewer_does_not():
    tasks = [f"mechanical-{index}" for index in range(3)]
    assert (
        list_verdicts(make_qualification(override_checks(CheckResult.FAILED, *tasks[:2])))[0]
        == "qualified"
    )
    result = make_qualification(override_checks(CheckResult.FAILED, *tasks)).categories[0]
    assert result.reasons == ("structured-output-missed",)
    assert (result.checks[0].passed, result.finding.performance.successes) == (17, 17)


def test_an_unknown_or_untested_required_check_is_inconclusive():
    assert (
        list_verdicts(make_qualification(override_checks(CheckResult.UNKNOWN, "mechanical-0")))[0]
        == "inconclusive"
    )
    assert (
        list_verdicts(make_qualification(policy=make_policy(checks={"tool-use": 1})))[0]
        == "inconclusive"
    )


def test_a_waived_check_proves_no_capability():
    assert make_qualification().categories[0].finding.capabilities == ("structured-output",)
    waived = make_qualification(policy=make_policy(checks={"structured-output": 0}))
    assert waived.categories[0].finding.capabilities == ()


def test_a_miss_outranks_an_unknown():
    policy = make_policy(max_startup_ms=1, checks={"tool-use": 1})
    assert list_verdicts(make_qualification(policy=policy))[0] == "rejected"


@pytest.mark.parametrize(
    ("missed_tokens", "stable_tokens"), [(4096, 0), (8192, 4096), (16384, 8192)]
)
def test_stable_context_ends_below_the_first_length_with_a_miss(missed_tokens, stable_tokens):
    result = make_qualification(
        lambda step, sample: (
            sample.replace(recalled=False) if step.tokens == missed_tokens else sample
        )
    )
    assert get_metric(result, "stable-context-tokens").value == stable_tokens


@pytest.mark.parametrize(
    ("length", "outcome", "stable_tokens"),
    [
        (16384, "runtime-failed", 8192),
        (16384, "timed-out", 8192),
        (16384, "interrupted", 16384),
        (4096, "runtime-failed", None),
    ],
)
def test_a_length_with_one_failed_trial_is_not_stable(length, outcome, stable_tokens):
    last_trial = max(index for index, step in enumerate(PLAN.steps) if step.tokens == length)
    failed_sample = Sample(index=last_trial, outcome=outcome)
    result = make_qualification(
        lambda _, sample: failed_sample if sample.index == last_trial else sample
    )
    assert get_metric(result, "stable-context-tokens").value == stable_tokens


def test_a_missed_value_is_never_displayed_as_equal_to_its_limit():
    result = make_qualification(policy=make_policy(max_energy_mwh="9.99"))
    row = build_metric_row(get_metric(result, "energy-p95-mwh"))
    assert (row.measured, row.threshold) == ("10 mWh", "<= 9.9 mWh")


@pytest.mark.parametrize(
    ("values", "quantile", "expected"),
    [
        (range(1, 20), P95, 19),
        (range(1, 21), P95, 19),
        (range(1, 22), P95, 20),
        ([40, 10, 30, 20], MEDIAN, 20),
    ],
)
def test_percentiles_are_nearest_rank(values, quantile, expected):
    assert compute_quantile(list(values), quantile) == expected


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("rejected inconclusive", "inconclusive"),
        ("rejected inconclusive qualified", "qualified"),
        ("qualified stale", "stale"),
        ("rejected", "rejected"),
    ],
)
def test_the_aggregate_follows_its_precedence(verdicts, expected):
    assert aggregate_verdicts({Verdict(name) for name in verdicts.split()}) == expected


def generate_changed_bindings():
    binding = PLAN.binding
    for name in Binding.model_fields.keys() - {"setup"}:
        yield name, binding.replace(**{name: compute_digest(b"other")})
    for name in Setup.model_fields:
        yield name, binding.replace(setup=binding.setup.replace(**{name: compute_digest(b"other")}))
    yield "removed", None


@pytest.mark.parametrize(("field", "current"), sorted(generate_changed_bindings()))
def test_a_change_to_any_bound_field_makes_every_category_stale(field, current):
    assert len(diff_bindings(PLAN.binding, current)) == 1
    result = make_qualification(current=current)
    assert list_verdicts(result) == ["stale", "stale"]
    assert (result.verdict, result.requires_recommendation) == ("stale", True)


def test_a_plan_and_a_policy_are_stale_at_their_expiry():
    assert not make_qualification(at=PLAN.valid_until - timedelta(milliseconds=1)).staleness
    assert make_qualification(at=AT + timedelta(days=30)).staleness == ("plan-expired",)
    end = AT + timedelta(days=2)
    result = make_qualification(policy=make_policy(valid_until=end), at=end)
    assert result.staleness == ("plan-expired", "qualification-policy-expired")


@given(st.permutations([make_passing_sample(PLAN, index) for index in range(len(PLAN.steps))]))
def test_the_order_of_samples_changes_nothing(samples):
    result = qualify(PLAN, samples, make_policy(), host=SNAPSHOT, current=PLAN.binding, at=AT)
    assert result.fingerprint == make_qualification().fingerprint
