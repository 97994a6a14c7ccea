"""A small example suite: support ticket triage, and a few coding tasks."""

from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import Suite
from .exercises import EXERCISES
from .implementation import generate_coding_tasks
from .synthetic_data import (
    FIRST_NAMES,
    INTEGER_SCHEMA,
    STRING_SCHEMA,
    build_enum_schema,
    build_object_schema,
    format_email,
    generate_person_name,
    generate_seeded_tasks,
)

_PRODUCTS = ("kettle", "lamp", "printer", "backpack", "monitor", "blender", "tent", "keyboard")
_CITIES = ("Lisbon", "Oslo", "Denver", "Nairobi", "Osaka", "Quito", "Leeds", "Perth")
_TOPICS = {
    "billing": (
        "I was charged twice for the {}.",
        "The invoice for my {} shows the wrong amount.",
        "My card payment for the {} was taken at the wrong price.",
    ),
    "shipping": (
        "My {} has not been delivered yet.",
        "The courier took my {} to the wrong address.",
        "Tracking says that the parcel with my {} is stuck.",
    ),
    "login": (
        "I forgot my password and cannot order a {}.",
        "I cannot sign in to review my {}.",
        "My account locked me out before I could pick a {}.",
    ),
}


def _build_ticket_task(
    ticket: str, question: str, schema: dict[str, Any], **answer: object
) -> dict[str, Any]:
    (key,) = answer
    return {
        "prompt": f"Ticket: {ticket}\n{question} Reply in JSON.",
        "max_output_tokens": 32,
        "structured_output": {
            "json_schema": build_object_schema(**{key: schema}),
            "equals": answer,
        },
    }


def _order_number(rng: Random, index: int) -> dict[str, Any]:
    order, days = rng.randint(10_000, 99_999), rng.randint(2, 9)
    ticket = f"My {rng.choice(_PRODUCTS)} from order {order} is {days} days late."
    return _build_ticket_task(ticket, "What is the order number?", INTEGER_SCHEMA, order=order)


def _email_address(rng: Random, index: int) -> dict[str, Any]:
    email = format_email(FIRST_NAMES[index])
    ticket = f"The {rng.choice(_PRODUCTS)} is broken. Write to {email} please."
    return _build_ticket_task(ticket, "What is the email address?", STRING_SCHEMA, email=email)


def _customer_name(rng: Random, index: int) -> dict[str, Any]:
    name = generate_person_name(rng)
    ticket = f"This is {name}. I want to return a {rng.choice(_PRODUCTS)}."
    return _build_ticket_task(ticket, "What is the customer's full name?", STRING_SCHEMA, name=name)


def _new_city(rng: Random, index: int) -> dict[str, Any]:
    city = _CITIES[index]
    ticket = f"I have moved. Please send my {rng.choice(_PRODUCTS)} to {city}."
    return _build_ticket_task(ticket, "Which city is named?", STRING_SCHEMA, city=city)


def _topic(rng: Random, index: int) -> dict[str, Any]:
    template_index, topic_index = divmod(index, len(_TOPICS))
    topic = list(_TOPICS)[topic_index]
    ticket = _TOPICS[topic][template_index].format(rng.choice(_PRODUCTS))
    question = "Is this about login (account), shipping (delivery) or billing (payment)?"
    return _build_ticket_task(ticket, question, build_enum_schema(list(_TOPICS)), topic=topic)


def build_triage_suite() -> Suite:
    extractions = dict.fromkeys((_order_number, _email_address, _customer_name, _new_city), 8)
    return Suite(
        name="triage",
        version="1",
        description="A small example. Passing it shows that a model can read one field from a "
        "short support ticket, or write a small function, and no more than that.",
        tasks=(
            *generate_seeded_tasks(Category.MECHANICAL, {**extractions, _topic: 9}),
            *generate_coding_tasks(EXERCISES[:6], max_output_tokens=128),
        ),
    )
