import json
from pathlib import Path

import pytest

from placet.domain.core.json_schemas import evaluate_schema

PUBLIC_SUITE = Path(__file__).parents[4] / "shared" / "json-schema-test-suite" / "tests"
META_SCHEMAS = {
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}


def test_a_reference_to_a_file_is_not_read(tmp_path):
    target = tmp_path / "schema.json"
    target.write_text("{}")
    failure = evaluate_schema(json.dumps({"$ref": target.as_uri()}), "1")
    assert failure.kind == "unresolved-reference"


def test_a_declared_draft_is_applied():
    schema = {"$schema": META_SCHEMAS["draft2020-12"], "items": [{"type": "string"}]}
    assert evaluate_schema(json.dumps(schema)).kind == "invalid-schema"
    schema["$schema"] = META_SCHEMAS["draft7"]
    assert evaluate_schema(json.dumps(schema), "[1]").kind == "mismatch"


def iterate_public_cases(draft, file_pattern):
    """Yield each case's name, schema, document and validity, except those with remote schemas."""
    for path in sorted((PUBLIC_SUITE / draft).glob(file_pattern)):
        for group in json.loads(path.read_text()):
            schema = group["schema"]
            if isinstance(schema, dict):
                schema = {"$schema": META_SCHEMAS[draft], **schema}
            schema_text = json.dumps(schema)
            needs_remote = "localhost:1234" in schema_text and (
                path.stem in ("refRemote", "vocabulary")
                or evaluate_schema(schema_text) == ("unresolved-reference", "$")
            )
            for case in () if needs_remote else group["tests"]:
                if "only an annotation" not in case["description"]:  # formats are asserted here
                    name = f"{path.name}: {group['description']}: {case['description']}"
                    yield name, schema_text, json.dumps(case["data"]), case["valid"]


@pytest.mark.skipif(not PUBLIC_SUITE.is_dir(), reason="the JSON Schema Test Suite is absent")
@pytest.mark.parametrize("file_pattern", ["*.json", "optional/format/*.json"])
@pytest.mark.parametrize("draft", META_SCHEMAS)
def test_verdicts_match_the_public_test_suite(draft, file_pattern):
    cases = list(iterate_public_cases(draft, file_pattern))
    mismatches = [
        name
        for name, schema_text, json_text, is_valid in cases
        if evaluate_schema(schema_text, json_text) != (None if is_valid else ("mismatch", "$"))
    ]
    print(f"{len(cases) - len(mismatches)} of {len(cases)} cases")
    assert len(cases) > 400
    assert mismatches == []
