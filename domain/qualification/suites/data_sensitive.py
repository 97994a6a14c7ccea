"""Data-sensitive tasks: locating and redacting personal data and secrets."""

from collections.abc import Iterator
from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import Task
from .synthetic_data import (
    SERVICES,
    STRING_ARRAY_SCHEMA,
    build_exact_text_task,
    build_object_schema,
    format_email,
    generate_person_name,
    generate_seeded_tasks,
    shuffle_copy,
)

_NOTES = (
    "{name} called from {phone} about order {order}. Send the receipt to {email}.",
    "Order {order} was returned by {name} ({email}). {other} will ring back on {phone}.",
    "Parcel {order} is late. Contact: {email} or {phone}. {name} says that it is urgent.",
    "{other} moved case {order} to {name}, who asked us not to use {phone} but {email}.",
    "Refund {order} is approved. {name} can be reached on {phone}; copy in {email}.",
)


def _generate_phone_number(rng: Random) -> str:
    return f"{rng.randint(201, 989)}-555-01{rng.randint(10, 99)}"


def _redact_note(rng: Random, index: int) -> dict[str, Any]:
    note, name = _NOTES[index % len(_NOTES)], generate_person_name(rng)
    order = f"{rng.randint(100, 999)}-{rng.randint(1000, 9999)}"
    return build_exact_text_task(
        "In this note, replace each person's name with [NAME], each email address with [EMAIL] "
        "and each phone number with [PHONE]. Change nothing else.",
        note.format(
            name=name,
            other=generate_person_name(rng),
            email=format_email(name),
            phone=_generate_phone_number(rng),
            order=order,
        ),
        note.format(name="[NAME]", other="[NAME]", email="[EMAIL]", phone="[PHONE]", order=order),
    )


def _redact_secrets(rng: Random, index: int) -> dict[str, Any]:
    service = rng.choice(SERVICES)
    key = rng.choice(["API_TOKEN", "SIGNING_SECRET", "SMTP_PASSWORD"])
    lines = [
        f"{service.upper()}_{key}={{0}}",
        f"DATABASE_URL=postgres://{service}:{{1}}@db.example.com/{service}",
        f"BUILD_COMMIT={rng.getrandbits(48):012x}",
        f"TOKEN_LIFETIME_SECONDS={rng.randrange(300, 3600, 300)}",
    ]
    settings = "\n".join(shuffle_copy(rng, lines))
    return build_exact_text_task(
        "In these settings, replace each secret value with [REDACTED]. In a URL, replace only the "
        "password. Change nothing else.",
        settings.format(*(f"{rng.getrandbits(64):016x}" for _ in range(2))),
        settings.format("[REDACTED]", "[REDACTED]"),
    )


def _mask_cards(rng: Random, index: int) -> dict[str, Any]:
    rows = [
        (rng.randint(10**7, 10**8), [str(rng.randint(1000, 9999)) for _ in range(3)])
        for _ in range(3)
    ]
    return build_exact_text_task(
        "In each line, replace every digit of the card number with * except the last four. Keep "
        "the spaces, and change nothing else.",
        "\n".join(f"invoice {invoice}, card 9999 {' '.join(card)}" for invoice, card in rows),
        "\n".join(f"invoice {invoice}, card **** **** **** {card[-1]}" for invoice, card in rows),
    )


def _find_columns(rng: Random, index: int) -> dict[str, Any]:
    def generate_row() -> dict[str, str]:
        name = generate_person_name(rng)
        return {
            "name": name,
            "email": format_email(name),
            "phone": _generate_phone_number(rng),
            "address": f"{rng.randint(2, 99)} {rng.choice(['Mill', 'Oak', 'Hill'])} Road",
            "price": f"{rng.randint(5, 400)}.{rng.randint(10, 99)}",
            "product": f"SKU-{rng.randint(100, 999)}-{rng.randint(1000, 9999)}",
            "state": rng.choice(["packed", "shipped", "returned"]),
            "release": f"v{rng.randint(1, 9)}.{rng.randint(0, 20)}",
        }

    rows = [generate_row() for _ in range(3)]
    personal = rng.sample(["name", "email", "phone", "address"], rng.randint(1, 3))
    kinds = shuffle_copy(rng, [*personal, "price", "product", "state", "release"])
    columns = {f"c{column}": kind for column, kind in enumerate(kinds, start=1)}
    lines = [",".join(columns), *(",".join(row[kind] for kind in kinds) for row in rows)]
    return {
        "prompt": "Which columns of this table hold a person's name or contact details? Reply in "
        'JSON, with their headers from left to right in "columns".\n\n' + "\n".join(lines),
        "structured_output": {
            "json_schema": build_object_schema(columns=STRING_ARRAY_SCHEMA),
            "equals": {"columns": [header for header, kind in columns.items() if kind in personal]},
        },
    }


def generate_tasks() -> Iterator[Task]:
    return generate_seeded_tasks(
        Category.DATA_SENSITIVE,
        {_redact_note: 10, _redact_secrets: 5, _mask_cards: 5, _find_columns: 10},
    )
