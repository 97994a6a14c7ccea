"""Parsing of the YAML and JSON files that users write."""

import json
import tracemalloc

import pytest

from placet.adapters.config import documents
from placet.adapters.config.documents import (
    parse_document,
    read_constraints,
    read_document,
    read_text,
)
from placet.domain.core.documents import JsonDocument
from placet.domain.errors import BadInput
from placet.domain.planning.decision import PlanFile
from placet.domain.registry.configuration import Configuration
from placet.domain.routing.job_requirements import Overrides

CANONICAL_YAML = "budgets:\n  - {name: 'no', period: month, limit: 1000000}\n"


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="placet.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_document(path, Configuration)

    return read_file


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_YAML,
        CANONICAL_YAML.replace("\n", "\r\n"),
        CANONICAL_YAML.replace("month", "Month").replace("1000000", "1e6").replace("'no'", "no"),
        f"---\n# a note\n\n{CANONICAL_YAML}providers:\n...\n",
        "budgets:\n  - {<<: {period: day, name: 'no'}, period: month, limit: '1000000.00'}",
        '{"budgets": [{"name": "no", "period": "month", "limit": 1000000}]}',
    ],
)
def test_formatting_variants_parse_to_the_same_configuration(read_file, text):
    assert read_file(text).fingerprint == read_file(CANONICAL_YAML).fingerprint


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("budget: []", "a.yaml", r"a.yaml: budget: unknown key; did you mean budgets\?"),
        ("budget:", "a.yaml", "budget: unknown key"),
        ("budgets: []\nbudgets: []", "a.yaml", "line 2: the key 'budgets' is repeated"),
        ('{"budgets": [], "budgets": []}', "a.json", "the key 'budgets' is repeated"),
        (CANONICAL_YAML.replace("1000000", "'1,5'"), "a.yaml", r"budgets\[0\].limit: a comma"),
        ("budgets:\n\t- x", "a.yaml", "line 2: not YAML.*not with tabs"),
        ("jobs:\xa0{}\nbudgets: []", "a.yaml", "non-breaking"),
        ('{"budgets": [],\n}', "a.json", "line 1: not JSON: .*trailing comma"),
        ("routing:\n  thresholds:\n    max_nodes:", "a.yaml", "max_nodes: has no value"),
        ("budgets: !!python/object:os.system x", "a.yaml", "tags are not supported"),
        ("a: 1\n---\nb: 2", "a.yaml", "several YAML documents"),
        ("[" * 100, "a.yaml", "nests deeper"),
        ("[" * 100_000, "a.json", "nests deeper"),
        (CANONICAL_YAML.encode("utf-16"), "a.yaml", "save it as UTF-8"),
        ("just words", "a.yaml", "must be a mapping"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_an_invalid_file_is_reported_with_its_cause(read_file, content, name, message):
    with pytest.raises(BadInput, match=message):
        read_file(content, name)


def test_an_alias_bomb_is_rejected(read_file):
    levels = [
        f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 30)
    ]
    with pytest.raises(BadInput, match="aliases expand"):
        read_file("\n".join(["l0: &l0 x", *levels]))


def test_a_file_above_the_size_limit_is_rejected(tmp_path):
    (tmp_path / "big").write_bytes(bytes(11))
    with pytest.raises(BadInput, match="over the limit"):
        read_text(tmp_path / "big", 10)


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        (Overrides, "# boundaries: [local-device]\n", "is empty"),
        (Overrides, "boundaries:\n  # - local-device\n", "boundaries: has no value"),
        (JsonDocument, "", "is empty"),
        (JsonDocument, '{"title": "\\ud800"}', "half of"),
        (JsonDocument, '{"a":' * 300 + "1" + "}" * 300, "nests deeper"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_an_empty_or_malformed_constraint_file_is_rejected(tmp_path, model, text, message):
    path = tmp_path / ("a.json" if text.startswith("{") else "a.yaml")
    path.write_text(text)
    with pytest.raises(BadInput, match=message):
        read_constraints(path, model)


def test_a_limit_that_is_written_as_null_does_not_constrain(tmp_path):
    (tmp_path / "a.yaml").write_text("boundaries: null")
    assert read_constraints(tmp_path / "a.yaml", Overrides) == Overrides()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", json.dumps({"budgets": [{}] * 100_001})),
        ("a.yaml", json.dumps(dict.fromkeys(map(str, range(100_001))))),
        ("a.json", json.dumps(dict.fromkeys(map(str, range(100_001))))),
    ],
    ids=["yaml-list", "yaml-mapping", "json-mapping"],
)
def test_a_collection_above_the_item_limit_is_rejected(read_file, text, name):
    with pytest.raises(BadInput, match="more than 100,000 items"):
        read_file(text, name)


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_a_file_above_the_value_limit_is_rejected(read_file, monkeypatch, name):
    monkeypatch.setattr(documents, "MAX_VALUES", 20)
    with pytest.raises(BadInput, match="values, which is the limit"):
        read_file(json.dumps({"budgets": [[1] * 5] * 5}), name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({"candidates": [], "proposals": [{"nodes": [{}] * 50}] * 1000})),
        ("a.yaml", f"candidates: []\nproposals: [&p {{nodes: [{'{},' * 50}]}}{', *p' * 999}]"),
    ],
    ids=["literal", "aliased"],
)
def test_an_invalid_plan_needs_memory_in_proportion_to_its_values(name, text):
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"proposals\[0\].nodes\[0\].id: is required"):
            parse_document(text, PlanFile, source=name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50_000 * 200
