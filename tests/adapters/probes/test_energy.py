from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from placet.adapters.probes.energy import MICROJOULE_MWH, CounterMeter, EnergyCounter


def make_counter(*readings, **options):
    return EnergyCounter(iter(readings).__next__, MICROJOULE_MWH, **options)


def make_meter(*counters, step_s=1):
    return CounterMeter(counters, clock=iter(range(0, 10**6, step_s)).__next__)


def test_counter_wraparound_is_handled():
    meter = make_meter(make_counter(4_000_000_000, 10_000, wraps_at=2**32))
    assert meter.read_mwh() == 294_977_296 * MICROJOULE_MWH


def test_a_milliwatt_hour_is_three_point_six_joules():
    assert make_meter(make_counter(0, 3_600_000), make_counter(5, 7_200_005)).read_mwh() == 3


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 2**32 - 1), min_size=1, max_size=20))
def test_no_energy_is_lost_over_any_number_of_wraps(first, steps):
    readings = [reading % 2**32 for reading in accumulate(steps, initial=first)]
    meter = make_meter(make_counter(*readings, wraps_at=2**32))
    used = [meter.read_mwh() for _ in steps]
    assert used == [total * MICROJOULE_MWH for total in accumulate(steps)]


def test_energy_is_unknown_rather_than_zero_or_too_low():
    assert make_meter().read_mwh() is None
    assert make_meter(make_counter(7, 7)).read_mwh() is None
    assert make_meter(make_counter(None, None), make_counter(0, 100)).read_mwh() is None
    assert make_meter(make_counter(100, 5)).read_mwh() is None
    assert make_meter(make_counter(0, 100, wraps_at=2**32), step_s=60).read_mwh() is None


def test_energy_stays_unknown_after_a_missed_reading():
    meter = make_meter(make_counter(0, None, 200, 300))
    assert [meter.read_mwh() for _ in range(3)] == [None, None, None]


def test_slow_counter_measures_only_long_intervals():
    meter = make_meter(make_counter(0, 3_600_000, 7_200_000, min_interval_s=600), step_s=300)
    assert [meter.read_mwh(), meter.read_mwh()] == [None, 2]
