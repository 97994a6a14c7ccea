"""Proposed execution trees. `trees.build_tree` validates their structure."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Annotated

import orjson
from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
)
from pydantic.dataclasses import dataclass

from ..core.canonical import compute_digest, compute_fingerprint
from ..core.enums import Dimension, Outcome
from ..core.rational import Fraction, Rational, parse_rational
from ..core.records import MAX_INTEGER, Code, Count, IdSet, Instant, PublicId, Record
from .candidates import EachKeyOnce

MAX_NODES = 64
MAX_OUTCOMES = 256  # per node: each of the four codes, to each child or to no child
MAX_PROPOSALS = 1024


def _parse_quantity(value: object) -> Fraction | int:
    number = parse_rational(value)
    if not 0 <= number <= MAX_INTEGER:
        raise ValueError(f"must lie between 0 and {MAX_INTEGER}")
    # Nearly all usage is integral, and integers are priced several times faster.
    return number.numerator if number.denominator == 1 else number


Quantity = Annotated[
    Fraction | int,
    PlainValidator(_parse_quantity),
    PlainSerializer(str, return_type=str, when_used="json"),
    WithJsonSchema({"type": ["string", "number"]}),
]
_Usage = dict[Dimension, Quantity]


class Role(Code):
    PRIMARY = "primary"
    VALIDATION = "validation"
    RETRY = "retry"
    FALLBACK = "fallback"


# These roles produce a new answer after an earlier attempt has failed.
RECOVERY_ROLES = frozenset({Role.RETRY, Role.FALLBACK})


# A decision reads up to 65,536 nodes. Nodes and branches are dataclasses with slots, which are
# several times faster to read than a record's fields, and are validated like records.
_RECORD_CONFIG = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)


@dataclass(frozen=True, slots=True, kw_only=True, config=_RECORD_CONFIG)
class Branch:
    """One outcome of a node. The path ends there if `next` is None."""

    code: Outcome
    probability: Rational
    next: PublicId | None = None


@dataclass(frozen=True, slots=True, kw_only=True, config=_RECORD_CONFIG)
class Node:
    """One model call. `usage` and `latency_ms` are p95 estimates that expire at `valid_until`."""

    id: PublicId
    role: Role
    candidate: PublicId
    domain: PublicId | None = None
    checks: IdSet = ()
    tools: IdSet = ()
    usage: Annotated[_Usage, EachKeyOnce] = field(default_factory=_Usage)
    latency_ms: Count | None = None
    valid_until: Instant
    outcomes: Annotated[tuple[Branch, ...], Field(max_length=MAX_OUTCOMES)]

    @field_validator("outcomes")
    @classmethod
    def _sort_outcomes(cls, outcomes: tuple[Branch, ...]) -> tuple[Branch, ...]:
        return tuple(
            sorted(
                outcomes, key=lambda branch: (branch.code, branch.next or "", branch.probability)
            )
        )

    @property
    def independence_domain(self) -> str:
        return self.domain or self.candidate


class Proposal(Record):
    id: PublicId
    root: PublicId
    nodes: tuple[Node, ...]

    @field_validator("nodes")
    @classmethod
    def _sort_nodes(cls, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        has_unique_ids = len({node.id for node in nodes}) == len(nodes)
        return tuple(
            sorted(nodes, key=lambda node: node.id if has_unique_ids else _hash_nodes([node]))
        )


def fingerprint_proposals(proposals: Iterable[Proposal]) -> str:
    """Fingerprint every field of `proposals`, independently of proposal and node order."""
    return compute_fingerprint(
        sorted((proposal.id, proposal.root, _hash_nodes(proposal.nodes)) for proposal in proposals)
    )


_JSON_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS


def _hash_nodes(nodes: Sequence[Node]) -> str:
    # Hash columns of plain values: serializing each node as a record takes longer than planning.
    branches = [branch for node in nodes for branch in node.outcomes]
    columns = (
        [node.id for node in nodes],
        [node.role for node in nodes],
        [node.candidate for node in nodes],
        [node.domain for node in nodes],
        [node.checks for node in nodes],
        [node.tools for node in nodes],
        [node.usage for node in nodes],
        [node.latency_ms for node in nodes],
        [node.valid_until for node in nodes],
        [len(node.outcomes) for node in nodes],
        [branch.code for branch in branches],
        [branch.next for branch in branches],
    )
    probabilities = [branch.probability.as_integer_ratio() for branch in branches]
    try:
        probabilities_json = orjson.dumps(probabilities)
    except orjson.JSONEncodeError:  # orjson rejects integers of more than 64 bits
        probabilities_json = json.dumps(probabilities, separators=(",", ":")).encode()
    return compute_digest(orjson.dumps(columns, str, _JSON_OPTIONS) + probabilities_json)
