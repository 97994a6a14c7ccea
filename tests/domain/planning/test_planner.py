import itertools
import json
from dataclasses import fields

import pytest

from placet.adapters.config.documents import parse_document
from placet.domain.core.rational import Fraction
from placet.domain.errors import BadInput
from placet.domain.planning.decision import PlanFile
from placet.domain.planning.proposals import Branch, Node
from support.plans import (
    MANAGED,
    ON_DEVICE,
    TODAY,
    decide_plan_file,
    make_branch,
    make_candidate,
    make_four_node_tree,
    make_local_candidate,
    make_node,
    make_plan_file,
    make_prices,
    make_proposal,
)

TOKEN_PRICES = make_prices({"input-token": 1, "cached-input-token": 1, "output-token": 1})
REVIEW_REQUIRED = {"required_checks": ["independent-review"]}


def list_exclusion_codes(*nodes, candidates=None, **requirements):
    data = make_plan_file(
        make_proposal("p", *nodes), candidates=candidates, requirements=requirements
    )
    return [code for exclusion in decide_plan_file(data).exclusions for code in exclusion.codes]


def make_usage(uncached, cached, output):
    return {"input-token": uncached, "cached-input-token": cached, "output-token": output}


def test_costs_are_compared_exactly_and_rounded_up_only_for_display():
    costs = {"a": "1.009", "b": "1.001", "c": "1/3"}
    decision = decide_plan_file(
        make_plan_file(*(make_proposal(id, make_node("root", cost)) for id, cost in costs.items()))
    )
    displayed = [(row.proposal, row.expected_cost.display) for row in decision.ranking]
    assert displayed == [("c", "0.34"), ("b", "1.01"), ("a", "1.01")]


def test_the_whole_tree_is_priced():
    decision = decide_plan_file(make_plan_file(make_proposal("p", *make_four_node_tree())))
    reach = {entry.id: str(entry.reach) for entry in decision.tree}
    assert reach == {"root": "1", "check": "4/5", "again": "1/5", "last": "1/10"}
    assert decision.ranking[0].expected_cost.exact == Fraction(73, 5)
    assert decision.ranking[0].max_path_cost.exact == 35


def make_chain(length):
    names = ["root", *(f"n{index}" for index in range(1, length)), None]
    return [
        make_node(id, 1, make_branch("success", 1, child))
        for id, child in itertools.pairwise(names)
    ]


@pytest.mark.parametrize(
    "nodes",
    [
        [
            make_node(
                "root", 1, make_branch("success", "0.7"), make_branch("execution-failed", "0.2")
            )
        ],
        [make_node("root", 1, make_branch("success", 1), make_branch("execution-failed", 0))],
        [
            make_node(
                "root", 1, make_branch("success", "1.5"), make_branch("execution-failed", "-0.5")
            )
        ],
        [make_node(outcomes=[])],
        make_four_node_tree()[:-1],
        [*make_four_node_tree(), make_node("spare")],
        [
            make_node(
                "root",
                1,
                make_branch("success", "1/2"),
                make_branch("execution-failed", "1/2", "root"),
            )
        ],
        [
            make_node(),
            make_node("a", 1, make_branch("success", 1, "b")),
            make_node("b", 1, make_branch("success", 1, "a")),
        ],
        [
            make_node(
                "root",
                1,
                make_branch("success", "1/2", "a"),
                make_branch("execution-failed", "1/2", "b"),
            ),
            make_node("a", 1, make_branch("success", 1, "b")),
            make_node("b"),
        ],
        [make_node("root", 1, make_branch("success", 1, "a")), make_node("a", role="primary")],
        [make_node(role="retry")],
        [make_node(), make_node()],
        [
            make_node("root", 1, make_branch("success", 1, "a")),
            make_node("a", 1, make_branch("validation-failed", 1)),
        ],
        make_chain(65),
    ],
)
def test_an_invalid_tree_gets_only_the_invalid_proposal_code(nodes):
    assert list_exclusion_codes(*nodes, capabilities=["absent"]) == ["invalid-proposal"]


def test_a_tree_may_have_64_nodes():
    assert list_exclusion_codes(*make_chain(64)) == []


def test_ties_follow_the_declared_tie_breakers_in_any_input_order():
    cases = {"z": ("cloud", 2000), "y": ("cloud", 1000), "x": ("local", 1000), "a": ("local", 1000)}
    proposals = [
        make_proposal(id, make_node(candidate=candidate, latency_ms=latency_ms))
        for id, (candidate, latency_ms) in cases.items()
    ]
    policy = {"tie_breakers": ["lower-p95-latency", "prefer-local"]}
    for order in itertools.permutations(proposals):
        ranking = decide_plan_file(make_plan_file(*order, policy=policy)).ranking
        assert [(row.proposal, row.lost_by) for row in ranking] == [
            ("a", None),
            ("x", "canonical-proposal-id"),
            ("y", "prefer-local"),
            ("z", "lower-p95-latency"),
        ]


TREE_WITH_FALLBACK = [
    make_node(
        "root", 0, make_branch("success", "1/2"), make_branch("execution-failed", "1/2", "b")
    ),
    make_node("b", 2),
]


@pytest.mark.parametrize(
    ("rule", "loser", "winner"),
    [
        ("lower-max-path-cost", TREE_WITH_FALLBACK, [make_node()]),
        ("fewer-nodes", TREE_WITH_FALLBACK, [make_node()]),
        ("lower-p95-latency", [make_node()], [make_node(latency_ms=10**9)]),
        ("higher-effort", [make_node()], [make_node(candidate="with-effort")]),
    ],
)
def test_each_tie_breaker_outranks_the_id(rule, loser, winner):
    data = make_plan_file(
        make_proposal("a", *loser),
        make_proposal("b", *winner),
        candidates=[make_candidate(), make_candidate("with-effort", effort="none")],
        policy={"tie_breakers": [rule]},
    )
    assert [(row.proposal, row.lost_by) for row in decide_plan_file(data).ranking] == [
        ("b", None),
        ("a", rule),
    ]


@pytest.mark.parametrize(
    ("code", "candidate_fields", "node_fields", "requirements"),
    [
        ("candidate-missing", {}, {"candidate": "clod"}, {}),
        ("candidate-stale", {"valid_until": TODAY}, {}, {}),
        ("candidate-stale", {"prices": make_prices({"request": 1}, valid_until=TODAY)}, {}, {}),
        ("evidence-stale", {}, {"valid_until": TODAY}, {}),
        ("capability-mismatch", {"capabilities": ["a"]}, {}, {"capabilities": ["a", "b"]}),
        ("effort-mismatch", {"effort": "high"}, {}, {"min_effort": "xhigh"}),
        ("effort-mismatch", {}, {}, {"min_effort": "none"}),
        ("context-mismatch", {}, {}, {"min_context_tokens": 1001}),
        ("context-mismatch", {}, {}, {"min_output_tokens": 101}),
        ("context-mismatch", {"context_tokens": None}, {}, {"min_context_tokens": 0}),
        ("context-mismatch", {"prices": TOKEN_PRICES}, {"usage": make_usage(0, 0, 101)}, {}),
        ("context-mismatch", {"prices": TOKEN_PRICES}, {"usage": make_usage(450, 451, 100)}, {}),
        ("privacy-mismatch", {}, {}, {"boundaries": []}),
        ("privacy-mismatch", {"privacy": {}}, {}, {"training_use": ["none"]}),
        ("privacy-mismatch", {"privacy": ON_DEVICE}, {}, {"boundaries": ["local-device"]}),
        ("retention-unknown", {"privacy": {}}, {}, {"max_retention_days": 30}),
        (
            "retention-mismatch",
            {"privacy": MANAGED | {"retention_days": 31}},
            {},
            {"max_retention_days": 30},
        ),
        ("tool-mismatch", {}, {"tools": ["t"]}, {}),
        ("tool-mismatch", {"tools": ["t"]}, {"tools": ["t"]}, {"forbidden_tools": ["t"]}),
        ("tool-mismatch", {"tools": ["t"]}, {}, {"required_tools": ["t"]}),
        ("validation-mismatch", {}, {"checks": ["a"]}, {"required_checks": ["a", "b"]}),
        ("independence-mismatch", {}, {"checks": ["independent-review"]}, REVIEW_REQUIRED),
        ("latency-unknown", {}, {}, {"max_latency_ms": 5}),
        ("latency-mismatch", {}, {"latency_ms": 6}, {"max_latency_ms": 5}),
        ("currency-uncomparable", {"prices": make_prices({"request": 1}, currency="eur")}, {}, {}),
        ("price-incomplete", {"prices": None}, {}, {}),
        ("price-incomplete", {}, {"usage": {}}, {}),
    ],
)
def test_each_violation_has_its_exclusion_code(code, candidate_fields, node_fields, requirements):
    assert list_exclusion_codes(
        make_node(**node_fields), candidates=[make_candidate(**candidate_fields)], **requirements
    ) == [code]


def test_a_plan_exactly_on_every_limit_is_eligible():
    limits = {
        "min_effort": "low",
        "min_context_tokens": 1000,
        "min_output_tokens": 100,
        "max_retention_days": 0,
        "max_latency_ms": 5,
        "forbidden_tools": ["supported-only"],
    }
    candidate = make_candidate(effort="low", prices=TOKEN_PRICES, tools=["supported-only"])
    node = make_node(usage=make_usage(450, 450, 100), latency_ms=5)
    assert list_exclusion_codes(node, candidates=[candidate], **limits) == []


def test_every_applicable_code_is_listed_for_each_duplicate_proposal():
    data = make_plan_file(
        make_proposal("p", make_node(valid_until=TODAY, usage={})),
        make_proposal("p"),
        make_proposal("q"),
    )
    decision = decide_plan_file(data)
    assert decision.selected == "q"
    assert [exclusion.codes for exclusion in decision.exclusions] == [
        ("duplicate-proposal-id",),
        ("duplicate-proposal-id", "evidence-stale", "price-incomplete"),
    ]


def test_an_unlikely_cloud_fallback_still_violates_a_local_only_requirement():
    branches = make_branch("success", "0.999"), make_branch("execution-failed", "0.001", "out")
    nodes = make_node("root", 0, *branches, candidate="local"), make_node("out")
    assert list_exclusion_codes(*nodes, boundaries=["local-device"]) == ["privacy-mismatch"]


def test_latency_is_maximised_independently_of_cost():
    branches = (
        make_branch("success", "1/2", "costly"),
        make_branch("execution-failed", "1/2", "slow"),
    )
    nodes = [
        make_node("root", 1, *branches, latency_ms=1),
        make_node("costly", 9, latency_ms=1),
        make_node("slow", 1, latency_ms=9),
    ]
    assert list_exclusion_codes(*nodes, max_latency_ms=10) == []
    assert list_exclusion_codes(*nodes, max_latency_ms=9) == ["latency-mismatch"]


@pytest.mark.parametrize(
    ("checked_ids", "codes"),
    [
        (["check", "again", "last"], []),
        (["root", "again", "last"], []),
        (["check", "again"], ["validation-mismatch"]),
        (["root"], ["validation-mismatch"]),
    ],
)
def test_every_answer_that_can_be_accepted_needs_its_own_check(checked_ids, codes):
    nodes = [
        node | {"checks": ["t"] * (node["id"] in checked_ids)} for node in make_four_node_tree()
    ]
    assert list_exclusion_codes(*nodes, required_checks=["t"]) == codes


@pytest.mark.parametrize(
    ("reviewer", "codes"),
    [
        ({"candidate": "local"}, []),
        ({"candidate": "local", "domain": "cloud"}, ["independence-mismatch"]),
        ({"domain": "elsewhere"}, ["independence-mismatch"]),
    ],
)
def test_a_reviewer_differs_in_both_candidate_and_domain(reviewer, codes):
    review = make_node("review", role="validation", checks=["independent-review"], **reviewer)
    assert (
        list_exclusion_codes(
            make_node("root", 1, make_branch("success", 1, "review")), review, **REVIEW_REQUIRED
        )
        == codes
    )


def test_a_misspelt_node_key_gets_a_suggestion():
    text = json.dumps(make_plan_file(make_proposal("p", make_node(latency=5))))
    with pytest.raises(BadInput, match="did you mean latency_ms"):
        parse_document(text, PlanFile, source="plan.json")


def test_equivalent_notations_have_the_same_fingerprint():
    def compute_decision_fingerprint(half, role):
        branches = make_branch("success", half), make_branch("execution-failed", "1/2")
        return decide_plan_file(
            make_plan_file(make_proposal("p", make_node("root", half, *branches, role=role)))
        ).fingerprint

    assert (
        compute_decision_fingerprint("0.5", "primary")
        == compute_decision_fingerprint("0.50", "PRIMARY")
        == compute_decision_fingerprint("1/2", "Primary")
    )


def test_the_fingerprint_covers_every_field_even_of_an_excluded_proposal():
    changes = {
        "id": "other",
        "role": "retry",
        "candidate": "local",
        "domain": "d",
        "checks": ["c"],
        "tools": ["c"],
        "usage": {"request": 2},
        "latency_ms": 0,
        "valid_until": "2031-01-01",
    }
    branches = {"code": "validation-failed", "probability": "1/2", "next": "n"}
    assert {*changes, "outcomes"} == {field.name for field in fields(Node)}
    assert set(branches) == {field.name for field in fields(Branch)}
    extra_nodes = [make_node("spare") | {field: value} for field, value in changes.items()]
    extra_nodes += [
        make_node("spare", 1, make_branch("success", 1) | {key: value})
        for key, value in branches.items()
    ]
    files = [
        make_plan_file(make_proposal("p", make_node(), extra_node))
        for extra_node in [make_node("spare"), *extra_nodes]
    ]
    files += [
        files[0] | section
        for section in (
            {"at": "2030-01-02"},
            {"candidates": [make_local_candidate()]},
            {"policy": {"display_scale": 3}},
            {"requirements": {"max_latency_ms": 1}},
        )
    ]
    assert len({decide_plan_file(file).fingerprint for file in files}) == len(files)


def test_probabilities_of_any_length_are_exact_and_fingerprinted():
    def decide_with_precision(digits):
        rare = Fraction(1, 10**digits)
        branches = make_branch("success", 1 - rare), make_branch("execution-failed", rare, "b")
        return decide_plan_file(
            make_plan_file(make_proposal("p", make_node("root", 0, *branches), make_node("b")))
        )

    assert decide_with_precision(40).ranking[0].expected_cost.exact == Fraction(1, 10**40)
    assert len({decide_with_precision(digits).inputs["proposals"] for digits in (1, 40, 41)}) == 3
