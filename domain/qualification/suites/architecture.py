"""Architecture tasks: questions about generated systems, with answers computed from the graph."""

from collections.abc import Iterator
from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import Task
from .synthetic_data import (
    INTEGER_SCHEMA,
    SERVICES,
    STRING_ARRAY_SCHEMA,
    build_enum_schema,
    build_object_schema,
    build_reasoning_task,
    generate_seeded_tasks,
    shuffle_copy,
)

Graph = dict[str, list[str]]

_LAYERS = ("interface", "application", "domain")
_STORE_TRAITS = ("transactions", "multi-region writes", "full-text search", "point-in-time restore")


def _generate_call_graph(rng: Random, size: int) -> Graph:
    """Return a connected DAG: the first service reaches all, and each calls only later ones."""
    names = rng.sample(SERVICES, size)
    graph: Graph = {name: [] for name in names}
    for index, name in enumerate(names[1:], start=1):
        for caller in rng.sample(names[:index], min(index, rng.choice((1, 1, 2)))):
            graph[caller].append(name)
    return graph


def _find_reachable(graph: Graph, name: str) -> set[str]:
    return {
        service for callee in graph[name] for service in (callee, *_find_reachable(graph, callee))
    }


def _describe_graph(rng: Random, graph: Graph, verb: str) -> str:
    lines = [
        f"- {name} {verb} {' and '.join(targets)}" for name, targets in graph.items() if targets
    ]
    return "\n".join(shuffle_copy(rng, lines))


def _blast_radius(rng: Random, index: int) -> dict[str, Any]:
    graph = _generate_call_graph(rng, 8)
    dependents = {
        failed: sorted(name for name in graph if failed in _find_reachable(graph, name))
        for failed in graph
    }
    failed = max(graph, key=lambda name: len(dependents[name]) * (len(dependents[name]) < 6))
    return build_reasoning_task(
        f"A service fails when any service that it calls fails.\n\n"
        f"{_describe_graph(rng, graph, 'calls')}\n\n"
        f"If {failed} goes down, which other services fail? List them in alphabetical order.",
        STRING_ARRAY_SCHEMA,
        dependents[failed],
    )


def _critical_path(rng: Random, index: int) -> dict[str, Any]:
    graph = _generate_call_graph(rng, 6)
    own_ms = {name: rng.randrange(10, 100, 10) for name in graph}

    def latency(name: str) -> int:
        return own_ms[name] + max(map(latency, graph[name]), default=0)

    entry = next(iter(graph))
    work = ", ".join(f"{name} {own_ms[name]} ms" for name in sorted(graph))
    return build_reasoning_task(
        "Each service does its own work, then makes all its calls in parallel and waits for them."
        f"\n\n{_describe_graph(rng, graph, 'calls')}\n\nOwn work: {work}.\n\n"
        f"How many milliseconds does a request to {entry} take?",
        INTEGER_SCHEMA,
        latency(entry),
    )


def _layering(rng: Random, index: int) -> dict[str, Any]:
    names = rng.sample(SERVICES, 9)
    layers = [names[:3], names[3:6], names[6:]]
    graph: Graph = {
        name: [rng.choice(layers[depth + 1])] if depth < 2 else []
        for depth, layer in enumerate(layers)
        for name in layer
    }
    graph[layers[0][0]].append(layers[0][1])
    depth = rng.choice((1, 2))
    importer, imported = rng.choice(layers[depth]), rng.choice(layers[depth - 1])
    graph[importer] = shuffle_copy(rng, [*graph[importer], imported])
    members = "\n".join(
        f"- {title}: {', '.join(layer)}" for title, layer in zip(_LAYERS, layers, strict=True)
    )
    module = build_enum_schema(sorted(names))
    return build_reasoning_task(
        f"These are the layers, from top to bottom:\n{members}\n\nA module may import from its own "
        f"layer or a lower one.\n\n{_describe_graph(rng, graph, 'imports')}\n\n"
        "One import breaks the rule. Name its importer and the module imported.",
        build_object_schema(importer=module, imported=module),
        {"importer": importer, "imported": imported},
    )


def _weak_point(rng: Random, index: int) -> dict[str, Any]:
    entry, middle, weak, cache, queued, spare, optional = rng.sample(SERVICES, 7)
    zones = dict.fromkeys((entry, middle, spare), "2 replicas, in zones A and B")
    zones |= dict.fromkeys((cache, queued, optional), "1 replica, in zone A")
    zones[weak] = f"{rng.randint(2, 4)} replicas, all in zone A"
    facts = [
        f"- {entry} needs {middle} and {spare} for every request",
        f"- {middle} needs {weak} for every request",
        f"- {middle} tries {cache} first, and carries on without it if it is down",
        f"- {spare} leaves messages for {queued} on a queue, and does not wait",
        f"- {optional} calls {entry} once a night",
    ]
    placement = "\n".join(f"- {name}: {zones[name]}" for name in sorted(zones))
    calls = "\n".join(shuffle_copy(rng, facts))
    return build_reasoning_task(
        f"{calls}\n\n{placement}\n\nRequests to {entry} must survive the loss of any one zone. "
        "Which one service has to change?",
        build_enum_schema(sorted(zones)),
        weak,
    )


def _choose_store(rng: Random, index: int) -> dict[str, Any]:
    names = shuffle_copy(rng, ["Alder", "Birch", "Cedar", "Elm", "Fir"])
    first, second, third, fourth = shuffle_copy(rng, _STORE_TRAITS)
    limit_ms, price = rng.randrange(20, 60, 10), rng.randrange(400, 900, 50)
    # The first store is correct. The second costs more, and each other misses one requirement.
    stores = [
        ([first, second], limit_ms, price),
        ([first, second, third], limit_ms - 10, price + 150),
        ([first, third, fourth], limit_ms - 5, price - 100),
        ([second, fourth], limit_ms - 10, price - 200),
        ([first, second, fourth], limit_ms + 15, price - 50),
    ]
    table = "\n".join(
        sorted(
            f"- {name}: {', '.join(sorted(traits))}; p99 read {read_ms} ms; {cost} a month"
            for name, (traits, read_ms, cost) in zip(names, stores, strict=True)
        )
    )
    return build_reasoning_task(
        f"A design needs a data store with {first} and {second}, and a p99 read of at most "
        f"{limit_ms} ms. Choose the cheapest store that will do.\n\n{table}",
        build_enum_schema(sorted(names)),
        names[0],
    )


def generate_tasks() -> Iterator[Task]:
    generators = (_blast_radius, _critical_path, _layering, _weak_point, _choose_store)
    return generate_seeded_tasks(Category.ARCHITECTURE, dict.fromkeys(generators, 5))
