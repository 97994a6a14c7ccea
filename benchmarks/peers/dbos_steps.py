"""Prints DBOS's workflows per second, each with three no-op steps. Arguments: URL COUNT."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

THREADS = 8

DBOS(
    config={
        "name": "benchmark",
        "system_database_url": sys.argv[1],
        "log_level": "ERROR",
    }
)


@DBOS.step()
def step(number: int) -> int:
    return number


@DBOS.workflow()
def job(number: int) -> int:
    return step(step(step(number)))


DBOS.launch()
count = int(sys.argv[2])
with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(job, range(100)))
    started = time.perf_counter()
    if list(pool.map(job, range(count))) != list(range(count)):
        sys.exit("a workflow returned the wrong result")
    print(count / (time.perf_counter() - started))
DBOS.destroy()
