"""Prints the appends per second of `eventsourcing`. Arguments: URL WRITERS SECONDS."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from psycopg.conninfo import conninfo_to_dict


class Note(Aggregate):
    def __init__(self, text: str) -> None:
        self.text = text


def main(url: str, writers: int, seconds: float) -> None:
    connection_info = conninfo_to_dict(url)
    application = Application(
        env={
            "PERSISTENCE_MODULE": "eventsourcing.postgres",
            "POSTGRES_DBNAME": connection_info["dbname"],
            "POSTGRES_HOST": connection_info["host"],
            "POSTGRES_PORT": connection_info.get("port", "5432"),
            "POSTGRES_USER": connection_info["user"],
            "POSTGRES_PASSWORD": "unused",
            "POSTGRES_POOL_SIZE": str(min(writers, 16)),
            "POSTGRES_MAX_OVERFLOW": "0",
        }
    )

    def write(deadline: float) -> int:
        write_count = 0
        while time.perf_counter() < deadline:
            application.save(Note("x" * 850))
            write_count += 1
        return write_count

    with ThreadPoolExecutor(writers) as pool:
        sum(pool.map(write, [time.perf_counter() + 0.3] * writers))
        started = time.perf_counter()
        write_count = sum(pool.map(write, [started + seconds] * writers))
        print(write_count / (time.perf_counter() - started))
    application.close()


main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
