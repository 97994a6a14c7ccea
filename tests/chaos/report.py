"""Print the statistics of a run and the result of each check."""

from collections import Counter

from chaos.checks import CHECKS, count_sends
from chaos.fault_checks import list_calls_during

MAX_VIOLATIONS_SHOWN = 5


def print_report(evidence):
    """Print the report for `evidence`, and return whether every check passed."""
    claims, confirmed, _ = count_sends(evidence)
    event_counts = Counter(event["type"] for event in evidence.events)
    outcome_counts = Counter(
        " ".join(filter(None, outcome[:2])) for outcome in evidence.outcomes.values()
    )
    print(f"Killed        {_format_counts(evidence.kills)}")
    print(f"Faults        {_format_counts(evidence.faults)}")
    print(f"In flight     {_format_counts(_count_calls_at_shutdowns(evidence))}")
    print(f"Jobs          {len(evidence.outcomes):,}: {_format_counts(outcome_counts)}")
    print(
        f"Acknowledged  {len(evidence.accepted_prompts):,} jobs, "
        f"{len(evidence.decisions):,} approvals and denials, "
        f"{len(evidence.acknowledged_outputs):,} outputs"
    )
    print(
        f"Provider      {confirmed.total():,} confirmed sends, "
        f"{len(evidence.requests):,} requests, {claims.total():,} claims"
    )
    request_counts = Counter(request.fault or "accepted" for request in evidence.requests)
    print(f"Requests      {_format_counts(request_counts)}")
    print(
        f"Qualification {event_counts['qualification-ended']:,} runs, "
        f"{event_counts['sample-ended']:,} samples taken, "
        f"{event_counts['sample-interrupted']:,} interrupted"
    )
    print(f"Ledger        {len(evidence.events):,} events\n")
    results = [_run_check(check, evidence) for check in CHECKS]
    return all(results)


def _count_calls_at_shutdowns(evidence):
    counts = Counter()
    for shutdown in evidence.shutdowns:
        label = "calls at SIGTERM" if shutdown.is_drain else "calls at SIGQUIT"
        counts[label] += len(list_calls_during(evidence, shutdown))
    return counts


def _run_check(check, evidence):
    violations = list(check(evidence))
    print("FAILED" if violations else "ok    ", check.__doc__)
    for violation in violations[:MAX_VIOLATIONS_SHOWN]:
        print(f"         {violation}")
    if omitted := violations[MAX_VIOLATIONS_SHOWN:]:
        print(f"         and {len(omitted):,} more")
    return not violations


def _format_counts(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
