"""The period report's costs match the jobs' own accounting."""

from placet.domain.audit.period_report import build_period_report
from placet.domain.core.events import decode_event
from placet.domain.jobs.commands import Invalidate
from placet.domain.jobs.stream import JOB
from support.audits import ledgers, read_stored_leaves


def test_report_costs_equal_job_spending_after_every_charging_event():
    builder = ledgers.LedgerBuilder()
    builder.consent()
    builder.commit(builder.apply(builder.advance(builder.submit()), Invalidate()))
    leaves, jobs, charging_event_types = [*read_stored_leaves(), *builder.leaves], {}, set()
    for recorded in map(decode_event, range(len(leaves)), leaves, strict=False):
        if not recorded.stream.startswith("job/"):
            continue
        before = jobs.get(recorded.stream)
        after = jobs[recorded.stream] = JOB.evolve(before, recorded.event, recorded.at)
        if before and after.spent != before.spent:
            charging_event_types.add(recorded.event.TYPE)
            report = build_period_report(leaves[: recorded.index + 1], "2000-01-01", "9999-12-31")
            costs = [usage.cost for usage in report.candidate_usage.values()]
            assert sum(costs) == sum(job.spent for job in jobs.values())
    assert charging_event_types == {"node-settled", "outcome-doubted", "outcome-resolved"}
