import itertools
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from placet.cli.main import main
from placet.cli.schema import FORMATS
from support.plans import (
    make_branch,
    make_local_candidate,
    make_node,
    make_plan_file,
    make_proposal,
)

ROOT = Path(__file__).parents[2]
PUBLIC_EXAMPLES = ROOT.parent / "shared" / "examples"


def run_cli(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "field", "value"),
    [
        ("plan", "selected", "midi-twice"),
        ("route", "selected", "cloud"),
        ("place", "decision", "remote"),
    ],
)
def test_each_example_matches_its_schema_and_expected_result(command, field, value):
    example = ROOT / "examples" / f"{command}.yaml"
    assert json.loads(run_cli(command, example, "--json").stdout)[field] == value
    assert value in run_cli(command, example).stdout.splitlines()[0]
    schema = json.loads((ROOT / "docs" / "schemas" / f"{command}.json").read_text())
    data = json.loads(json.dumps(yaml.safe_load(example.read_text()), default=str))
    jsonschema.validate(data, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"polcy": {}}, schema)


@pytest.mark.parametrize("name", FORMATS)
def test_the_published_schemas_are_current(name):
    published = (ROOT / "docs" / "schemas" / f"{name}.json").read_text()
    assert published == run_cli("schema", name).stdout, (
        f"placet schema {name} > docs/schemas/{name}.json"
    )


@pytest.mark.skipif(not PUBLIC_EXAMPLES.exists(), reason="the public examples are absent")
def test_the_public_examples_give_their_expected_results():
    expected = json.loads((PUBLIC_EXAMPLES / "plan.expected.json").read_text())
    result = json.loads(run_cli("plan", PUBLIC_EXAMPLES / "plan.yaml", "--json").stdout)
    assert {key: result[key] for key in expected} == expected | {
        "fingerprint": result["fingerprint"]
    }
    result = json.loads(run_cli("place", PUBLIC_EXAMPLES / "place.yaml", "--json").stdout)
    assert result == {"decision": "needs-consent", "reason": "cost-ceiling"}


def test_a_negative_result_exits_1():
    invalid_plan = json.dumps(
        make_plan_file(make_proposal("p", make_node("root", 1, make_branch("success", "0.9"))))
    )
    result = run_cli("plan", "-", input=invalid_plan)
    assert result.exit_code == 1
    assert "the probabilities of node root do not sum to 1" in result.stdout
    assert (
        json.loads(run_cli("route", "-", "--json", input=invalid_plan).stdout)["status"]
        == "unplannable"
    )
    assert run_cli("place", "-", input="job: {local_available: no}").exit_code == 0
    assert (
        run_cli("place", "-", input="job: {local_available: no, sensitivity: Classified}").exit_code
        == 1
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"requirements": {"boundary": []}},
            "requirements.boundary: unknown key; did you mean boundaries?",
        ),
        ({"routing": {}}, "routing: unknown key"),
        (
            {"candidates": [make_local_candidate(), make_local_candidate()]},
            "candidates: the candidate local is listed more than once",
        ),
        ({"proposals": [make_proposal("p")] * 1025}, "proposals: a decision takes at most 1,024"),
        (
            {"proposals": [make_proposal("p", make_node("root", -1))]},
            "proposals[0].nodes[0].usage.request: must lie",
        ),
        (
            {"policy": {"tie_breakers": ["fewer-nodes"] * 2}},
            "policy.tie_breakers: this list is an order",
        ),
    ],
)
def test_a_bad_file_names_the_file_the_field_and_the_fix(tmp_path, changes, message):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(make_plan_file(make_proposal("p")) | changes))
    result = run_cli("plan", path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{path}: {message}" in result.stderr


def test_an_exact_cost_may_have_thousands_of_digits():
    scale = 10**150 + 1
    names = ["root", *(f"n{index}" for index in range(63)), None]
    nodes = (
        make_node(
            name,
            1,
            make_branch("success", f"1/{scale}"),
            make_branch("execution-failed", f"{scale - 1}/{scale}", child),
        )
        for name, child in itertools.pairwise(names)
    )
    result = run_cli(
        "route", "-", "--json", input=json.dumps(make_plan_file(make_proposal("p", *nodes)))
    )
    cost = json.loads(result.stdout)["ranking"][0]["expected_cost"]
    assert cost["display"] == "64.00"
    assert len(cost["exact"]) > 10_000
