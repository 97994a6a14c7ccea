"""Runs many schedules, or shows one.

python tests/simulation/run.py --schedules 100000
python tests/simulation/run.py --seed 4711
"""

import argparse
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from simulation.auditing import audit_ledger
from simulation.schedule import run_schedule

MAX_FAILURES_SHOWN = 20


def run_and_audit(seed):
    evidence, violations = run_schedule(seed)
    return evidence, [*violations, *audit_ledger(evidence)]


def show_schedule(seed):
    evidence, violations = run_and_audit(seed)
    for index, event in enumerate(evidence.events, 1):
        if not event["stream"].startswith("fact/"):
            plain = {k: v for k, v in event["data"].items() if isinstance(v, str) and len(v) < 64}
            print(f"{event['committed_at']:%d %T}", event["stream"], event["type"], plain or "")
        for call in evidence.calls:
            if call.after_events == index:
                print(f"    {call.job} reaches {call.candidate}, and is billed {call.bill}")
    for invariant, detail in violations:
        print(f"{invariant}: {detail}")
    return not violations


def count_results(seed):
    evidence, violations = run_and_audit(seed)
    counts = Counter(job["status"] for job in evidence.summaries)
    counts.update(events=len(evidence.events), calls=len(evidence.calls))
    return seed, counts, violations


def run_schedules(seeds, processes):
    started_s, totals, failures = time.monotonic(), Counter(), 0
    with Pool(processes) as pool:
        for seed, counts, violations in pool.imap(count_results, seeds, chunksize=20):
            totals.update(counts)
            failures += bool(violations)
            if violations and failures <= MAX_FAILURES_SHOWN:
                print(f"seed {seed}: {': '.join(violations[0])}", flush=True)
    print(f"{len(seeds)} schedules in {time.monotonic() - started_s:.0f} s, {failures} failed")
    print(", ".join(f"{count} {name}" for name, count in totals.most_common()))
    if failures:
        print("To see one: python tests/simulation/run.py --seed SEED")
    return not failures


def _parse_positive_int(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description="Runs Placet's jobs under seeded faults.")
    parser.add_argument("--schedules", type=_parse_positive_int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=_parse_positive_int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="show this one schedule, event by event")
    options = parser.parse_args()
    if options.seed is not None:
        return show_schedule(options.seed)
    return run_schedules(range(options.first, options.first + options.schedules), options.processes)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
