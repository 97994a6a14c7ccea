"""Mechanical tasks: edits, extractions and tool calls with one correct result."""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import Task
from .synthetic_data import (
    INTEGER_SCHEMA,
    SERVICES,
    STRING_SCHEMA,
    build_enum_schema,
    build_exact_text_task,
    build_mock_tool,
    build_object_schema,
    format_email,
    generate_person_name,
    generate_seeded_tasks,
)

# Each template has `{name}`, and has `{old}` inside a longer name that must not be renamed.
_RENAMES = (
    (
        "total",
        "subtotal",
        "def price(items, {old}_tax):\n    {name} = 0\n    for item in items:\n"
        "        {name} += item.cost\n    return {name} + {old}_tax",
    ),
    (
        "user",
        "account",
        "function greet({name}, {old}Count) {{\n  if (!{name}) return {old}Count;\n"
        "  return format({name}.name, {old}Count);\n}}",
    ),
    (
        "row",
        "record",
        "func Sum({old}s []Entry) int {{\n    n := 0\n    for _, {name} := range {old}s {{\n"
        "        n += {name}.Size\n    }}\n    return n\n}}",
    ),
    (
        "path",
        "target",
        "fn load({name}: &str, base_{old}: &str) -> String {{\n"
        "    let full = join(base_{old}, {name});\n    read(&full, {name}.len())\n}}",
    ),
)

_OPERATIONS_TOOLS = (
    build_mock_tool(
        "restart_service",
        "Restart a service.",
        service=STRING_SCHEMA,
        region=build_enum_schema(["eu", "us"]),
    ),
    build_mock_tool(
        "scale_service",
        "Set a service's number of replicas.",
        service=STRING_SCHEMA,
        replicas=INTEGER_SCHEMA,
    ),
    build_mock_tool(
        "fetch_logs", "Read a service's recent logs.", service=STRING_SCHEMA, minutes=INTEGER_SCHEMA
    ),
    build_mock_tool(
        "assign_ticket", "Give a ticket to a person.", ticket=INTEGER_SCHEMA, email=STRING_SCHEMA
    ),
)


def _rename(rng: Random, index: int) -> dict[str, Any]:
    old, new, code = _RENAMES[index]
    return build_exact_text_task(
        f"Rename the variable `{old}` to `{new}` in this code. Change nothing else.",
        code.format(old=old, name=old),
        code.format(old=old, name=new),
    )


def _rewrite_dates(rng: Random, index: int) -> dict[str, Any]:
    rows = [
        (service, rng.randint(1, 28), rng.randint(1, 12), rng.randint(2019, 2026))
        for service in rng.sample(SERVICES, 4)
    ]
    return build_exact_text_task(
        "In these CSV lines, rewrite each date from day/month/year as YYYY-MM-DD.",
        "\n".join(f"{name},{day}/{month}/{year}" for name, day, month, year in rows),
        "\n".join(f"{name},{year}-{month:02}-{day:02}" for name, day, month, year in rows),
    )


def _bump_version(rng: Random, index: int) -> dict[str, Any]:
    names = sorted(rng.sample(SERVICES, 5))
    pins = {name: f"{rng.randint(1, 4)}.{rng.randint(0, 9)}.0" for name in names}
    bumped, dropped = rng.sample(names, 2)
    version = f"5.{rng.randint(0, 9)}.{rng.randint(1, 9)}"
    after = {name: pin for name, pin in (pins | {bumped: version}).items() if name != dropped}
    return build_exact_text_task(
        f"In this requirements file, pin {bumped}-client to {version} and remove "
        f"{dropped}-client. Keep the other lines as they are.",
        "\n".join(f"{name}-client=={pin}" for name, pin in pins.items()),
        "\n".join(f"{name}-client=={pin}" for name, pin in after.items()),
    )


def _edit_config(rng: Random, index: int) -> dict[str, Any]:
    service, peer = rng.sample(SERVICES, 2)
    timeout, retries = rng.randrange(5, 60, 5), rng.randint(1, 4)
    http = {"port": rng.randint(8000, 8999), "timeout": timeout}
    before = {"name": service, "http": http, "database": {"timeout": timeout}, "debug": True}
    after = {"name": service, "http": http, "database": {"timeout": timeout * 2}}
    addition, added = rng.choice(
        [
            (f'add a top-level "retries" of {retries}', {"retries": retries}),
            (f'add a top-level "peers" list that holds "{peer}"', {"peers": [peer]}),
        ]
    )
    return {
        "prompt": f"Edit this configuration: set the database timeout to {timeout * 2}, remove "
        f'"debug", and {addition}. Reply with the whole JSON.\n\n{json.dumps(before, indent=2)}',
        "structured_output": {"equals": after | added},
    }


def _read_log(rng: Random, index: int) -> dict[str, Any]:
    failing_line = rng.randrange(5)
    entries = [
        (service, f"r-{rng.randint(1000, 9999)}", rng.choice(statuses))
        for line, service in enumerate(rng.sample(SERVICES, 5))
        for statuses in [(500, 502, 503) if line == failing_line else (200, 201, 404)]
    ]
    log = "\n".join(
        f"09:14:{10 + 7 * line} {service} request={request} status={status} "
        f"took={rng.randint(400, 600)}ms"
        for line, (service, request, status) in enumerate(entries)
    )
    schema = build_object_schema(
        service=STRING_SCHEMA, request=STRING_SCHEMA, status=INTEGER_SCHEMA
    )
    return {
        "prompt": "One request in this log ended in a server error (5xx). Reply in JSON with its "
        f'"service", "request" and "status".\n\n{log}',
        "structured_output": {
            "json_schema": schema,
            "equals": dict(zip(schema["required"], entries[failing_line], strict=True)),
        },
    }


def _call_tool(rng: Random, index: int) -> dict[str, Any]:
    service, other = rng.sample(SERVICES, 2)
    count, ticket, email = (
        rng.randint(2, 9),
        rng.randint(100, 999),
        format_email(generate_person_name(rng)),
    )
    restart = "restart_service", {"service": service, "region": "eu"}
    scale = "scale_service", {"service": other, "replicas": count}
    cases: list[tuple[str, list[tuple[str, dict[str, Any]]]]] = [
        (f"The {service} service hangs in Europe. Restart it there.", [restart]),
        (f"Leave {service} alone, but run {other} on {count} replicas.", [scale]),
        (
            f"Show me what {service} logged in the last {count} hours.",
            [("fetch_logs", {"service": service, "minutes": count * 60})],
        ),
        (
            f"Ticket {ticket + 7} is done. Ticket {ticket} should go to {email}.",
            [("assign_ticket", {"ticket": ticket, "email": email})],
        ),
        (f"Restart {service} in eu, and also scale {other} to {count}.", [restart, scale]),
    ]
    prompt, calls = cases[index % len(cases)]
    return {
        "prompt": prompt,
        "system": "You operate services. Make all the tool calls that a request needs, at once.",
        "tools": _OPERATIONS_TOOLS,
        "tool_use": {
            "calls": [{"name": name, "arguments": arguments} for name, arguments in calls]
        },
    }


def generate_tasks() -> Iterator[Task]:
    return generate_seeded_tasks(
        Category.MECHANICAL,
        {
            _rename: len(_RENAMES),
            _rewrite_dates: 3,
            _bump_version: 3,
            _edit_config: 5,
            _read_log: 5,
            _call_tool: 10,
        },
    )
