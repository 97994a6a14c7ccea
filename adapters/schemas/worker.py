"""The subprocess that evaluates schemas: one JSON line in, and one out, until its input closes."""

import faulthandler
import json
import sys

from ...domain.core.json_schemas import evaluate_schema

# The status with which `faulthandler` exits.
TIMEOUT_EXIT_STATUS = 1


def main() -> None:
    for line in sys.stdin:
        timeout_s, schema_text, json_text = json.loads(line)
        # This watchdog needs no GIL, which the validator holds, and outlives a killed parent.
        faulthandler.dump_traceback_later(timeout_s, exit=True)
        failure = evaluate_schema(schema_text, json_text)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(failure), flush=True)


if __name__ == "__main__":
    main()
