import pytest

from placet.domain.core.inference import Usage
from support.jobs import JobHarness


def test_replace_rejects_an_unknown_field():
    harness = JobHarness()
    harness.submit()
    assert (
        Usage().replace(input_tokens=1).input_tokens
        == harness.job.replace(replan_count=1).replan_count
        == 1
    )
    for record in (Usage(), harness.job):
        with pytest.raises(TypeError, match="has no field misspelled"):
            record.replace(misspelled=1)
