"""Common file variants parse to the same rows, and a bad row does not affect the others."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placet.cli.batch_input import tables
from placet.cli.batch_input.csv_records import DELIMITERS
from placet.cli.batch_input.input_records import InputOptions, LineSet
from placet.cli.batch_input.tables import read_table
from placet.cli.batch_input.template import Template
from placet.domain.errors import BadInput


def read_rows(text, template="Say: {body}", id_column="id", source="rows.csv"):
    return read_table(text, source, Template(template), InputOptions(id_column=id_column)).rows


@pytest.mark.parametrize(
    "text",
    [
        'id,body,note\n7,"a, b\nc",x\n8,d,y\n',
        'id,body,note\r\n7,"a, b\r\nc",x\r\n8,d,y',
        'sep=;\nid;body;note\n7;"a, b\nc";x\n8;d;y\n',
        'id\tbody\tnote\n7\t"a, b\nc"\tx\n8\td\ty\n',
        'Body,,\n\nExported today\n ID , BODY ,Note\n7, "a, b\nc",x\n,,\n\n8,d,y\n',
        'id,body,note\n7,"a, b\nc"\n8,d,y,,\n',
        'body,id\n"a, b\nc",7\nbody,id\nd,8\n',
        '{"id": 7, "body": "a, b\\nc"}\r\n\r\n{"Body": "d", "ID": "8", "more": [1]}',
    ],
)
def test_common_file_variants_parse_to_the_same_rows(text):
    assert [row[2:] for row in read_rows(text)] == [
        ("7", "Say: a, b\nc", None),
        ("8", "Say: d", None),
    ]


@pytest.mark.parametrize(
    ("bad_line", "expected_error"),
    [
        ("2,one,two", "3 values under 2 columns"),
        ('2,"never closed', "broken quote"),
        ('2,"closed" early', "broken quote"),
        ("2,", "no value for body"),
        ("2", "no value for body"),
    ],
)
def test_a_bad_csv_row_is_reported_by_line_and_other_rows_are_read(bad_line, expected_error):
    first, bad_row, *later_rows = read_rows(
        f'id,body\n1,"two\nlines"\n{bad_line}\n3,plain\n4,"quoted"\n'
    )
    assert (bad_row.line, bad_row.prompt) == (4, None)
    assert expected_error in bad_row.error
    assert [(row.line, row.prompt) for row in (first, *later_rows)] == [
        (2, "Say: two\nlines"),
        (5, "Say: plain"),
        (6, "Say: quoted"),
    ]


@pytest.mark.parametrize(
    "bad_line",
    ['{"body": ', "[1]", '{"other": 1}', '{"body": "\\ud800"}', '{"body": null}', "[" * 9999],
)
def test_a_bad_json_line_is_reported_and_other_rows_are_read(bad_line):
    rows = read_rows(f'{{"body": "a"}}\n{bad_line}\n{{"body": "b\u2028c"}}\n', id_column=None)
    assert [(row.id, row.prompt) for row in rows] == [
        ("1", "Say: a"),
        ("2", None),
        ("3", "Say: b\u2028c"),
    ]


def test_json_numbers_reach_the_prompt_verbatim():
    [row] = read_rows('{"id": 12345678901234567890123, "body": {"price": 1.10}}')
    assert row[2:4] == ("12345678901234567890123", 'Say: {"price":1.10}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;text\n1;a\n", "has no column 'body'; its columns are 'id', 'text'"),
        ("id,body,body\n1,a,b\n", "has 2 columns 'body'"),
        ('{"id": 1, "text": "a"}', "has no column 'body'"),
        ('{\n"id": 1\n}', "is not JSON Lines"),
        ("id,body\n", "has no rows"),
        ("", "has no rows"),
    ],
)
def test_an_unusable_file_is_rejected_with_the_reason(text, message):
    with pytest.raises(BadInput, match=message):
        read_rows(text)


def test_the_row_limit_rejects_the_file_and_the_size_limit_only_the_row(monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    monkeypatch.setattr(tables, "MAX_PROMPT_BYTES", 8)
    assert [row.prompt for row in read_rows("id,body\n1,abc\n2,abcd\n")] == ["Say: abc", None]
    with pytest.raises(BadInput, match="over 2 rows"):
        read_rows("id,body\n1,a\n2,b\n3,c\n")


def test_a_template_preserves_json_and_escapes_and_never_expands_a_value():
    template = Template('{a} { b c } {a} {{a}} {"x": {"y": 1}} {}')
    assert template.render(["{b c}\\1", "%s"]) == '{b c}\\1 %s {b c}\\1 {a} {"x": {"y": 1}} {}'
    with pytest.raises(BadInput, match="single braces"):
        Template("Classify: {{body}}")


_CELLS = st.text('ab,;\t|"\n {}=\0é', min_size=1).filter(lambda text: text == text.strip())


@given(st.lists(_CELLS, min_size=1), st.sampled_from(DELIMITERS))
def test_csv_writer_output_round_trips(bodies, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "body"), *enumerate(bodies)])
    options = InputOptions(id_column="id", keep_lines=LineSet(["2-"]))
    kept_rows = read_table(file.getvalue(), "rows.csv", Template("{body}"), options).rows
    assert [row.prompt for row in kept_rows] == bodies
    for row, body in zip(read_rows(file.getvalue(), "{body}"), bodies, strict=True):
        assert row.prompt == body or "look like separate rows" in row.error
