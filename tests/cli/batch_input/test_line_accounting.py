"""Each input line is in a row, in a bad row or skipped, and an ambiguous line is never sent."""

import random

import pytest

from placet.cli.batch_input.input_records import InputOptions, LineSet
from placet.cli.batch_input.tables import read_table
from placet.cli.batch_input.template import Template
from placet.domain.errors import BadInput


def read_input_table(text, source="rows.csv", *, skip=(), keep=(), **options):
    options = InputOptions(skip_lines=LineSet(skip), keep_lines=LineSet(keep), **options)
    return read_table(text, source, Template("{body}"), options)


def get_prompts(table):
    return [row.prompt for row in table.rows]


@pytest.mark.parametrize(
    "values",
    [
        ["Great app", "Too slow", "Body; the login is broken", "Love it"],
        ["Great app", "Body, mind and soul"],
        ["Slow, and expensive", "a|b", "a\tb", "#1 app"],
    ],
)
def test_each_line_of_a_one_column_file_is_one_value(values):
    assert get_prompts(read_input_table("\n".join(["body", *values]))) == values


@pytest.mark.parametrize("title", ["Body", "Body,,", "Body, January"])
def test_a_title_that_names_the_column_is_ambiguous(title):
    text = f"{title}\nid,body\n1,a\n2,b\n"
    with pytest.raises(BadInput, match=r"line 1 and line 2 .* --skip-lines 1"):
        read_input_table(text)
    assert get_prompts(read_input_table(text, skip=["1"])) == ["a", "b"]
    assert len(read_input_table(text, keep=["2"]).rows) == 3


def test_a_header_that_fits_two_delimiters_is_ambiguous():
    text = "body,note;body\na,b;c\n"
    with pytest.raises(BadInput, match="--delimiter"):
        read_input_table(text)
    assert get_prompts(read_input_table(text, delimiter=";")) == ["c"]


@pytest.mark.parametrize(
    ("source", "header", "row_format"),
    [
        ("rows.tsv", "id\tbody", "{index}\t{value}"),
        ("rows.tsv", "id\tbody\tnote", "{index}\t{value}\tx"),
        ("rows.tsv", "body", "{value}"),
        ("rows.csv", "id,body", "{index},{value}"),
        ("rows.csv", "id, body", "{index}, {value}"),
    ],
)
def test_stray_quotes_do_not_merge_rows(source, header, row_format):
    values = ['"Best laptop', "Too slow", 'The screen is 15"', "Love it"]
    rows = (row_format.format(index=index, value=value) for index, value in enumerate(values))
    text = "\n".join([header, *rows])
    merged, last = read_input_table(text, source).rows
    assert (merged.line, merged.last_line, merged.prompt, last.prompt) == (2, 4, None, "Love it")
    assert "--literal-quotes" in merged.error
    assert get_prompts(read_input_table(text, source, literal_quotes=True)) == values
    assert read_input_table(text, source, keep=["2"]).rows[0].prompt.count("\n") == 2


def test_stray_quotes_in_different_columns_do_not_merge_rows():
    table = read_input_table('body\tsize\n"Best\t13\nSlow\t14\nLarge\t15"\nFine\t16\n')
    assert get_prompts(table) == [None, "Fine"]


@pytest.mark.parametrize("value", ["Hello,\nthanks, Bob", 'JSON:\n{"a":1,"b":2}', "a\n\nb\nc\n1,2"])
def test_a_quoted_value_with_line_breaks_is_one_row(value):
    escaped_value = value.replace('"', '""')
    assert get_prompts(read_input_table(f'id,body\n1,"{escaped_value}"\n')) == [value]


@pytest.mark.parametrize(
    ("text", "line", "annotation_kind"),
    [
        ("body\na\nbody\nb\n", 3, "a repeated header"),
        ("body,amount\na,1\nb,2\nTotal,$3.00\n", 4, "a total"),
        ("id,body\n1,a\nSubtotal:,1 ticket\n2,b\n", 3, "a total"),
        ("body\na\nb\nTotal: 2\n", 4, "a total"),
        ("body,weight\n-,kg\na,1.5\nb,2\n", 2, "a row of units"),
        ("id,body\nstring,text\nx,a\ny,b\n", 2, "a row of units"),
        ("id|body\n---|---\nx|a\ny|b\n", 2, "a row of units"),
        ("body,id\na,1\nb,2\n\nExported on Monday\n", 5, "a note"),
        ("body,id\na,1\n# checked\nb,2\n", 3, "a note"),
    ],
)
def test_an_ambiguous_row_is_bad_until_an_option_resolves_it(text, line, annotation_kind):
    [bad_row] = [row for row in read_input_table(text).rows if row.error]
    assert (bad_row.line, bad_row.prompt) == (line, None)
    assert f"looks like {annotation_kind}" in bad_row.error
    assert get_prompts(read_input_table(text, skip=[str(line)])) == ["a", "b"]
    assert len(list(filter(None, get_prompts(read_input_table(text, keep=[str(line)]))))) == 3


@pytest.mark.parametrize(
    "row",
    [
        "Total waste of money,1",
        "Totally,1",
        "Summer,1",
        "body,1",
        "Total,a slow and buggy app",
        "Hi,",
    ],
)
def test_ordinary_values_are_not_annotations(row):
    assert get_prompts(read_input_table(f"body,score\n{row}\na,2\nb,3\n")) == [
        row.split(",")[0],
        "a",
        "b",
    ]


@pytest.mark.parametrize(
    "second_file",
    [
        "id,body\n2,b\n",
        '\ufeff"id","body"\r\n2,b\r\n',
        "ID,Body\n2,b\n",
        "body,id\nb,2\n",
        "id,note,body\n2,x,b\n",
        "id;body\n2;b\n\x1a",
    ],
)
def test_concatenated_files_are_each_read_under_their_own_header(second_file):
    table = read_input_table(f"id,body\n1,a\n{second_file}", id_column="id")
    assert [(row.id, row.prompt) for row in table.rows] == [("1", "a"), ("2", "b")]
    assert table.skipped == [(1, 1, "header"), (3, 3, "repeated-header")]


def test_a_concatenated_file_without_the_column_is_rejected():
    with pytest.raises(BadInput, match=r"line 3: .*another file.*no column 'body'"):
        read_input_table("id,date,body\n1,x,a\nid,date,owner\n2,y,Ana\n")


@pytest.mark.parametrize("content", ["body\na\n", '{"body": "a"}\n'])
def test_a_code_fence_is_skipped(content):
    table = read_input_table(
        f"```text\n{content}```\n", "rows.jsonl" if "{" in content else "rows.csv"
    )
    assert (get_prompts(table), table.skipped[-1].reason) == (["a"], "code-fence")


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ('{"body": NaN}', "has NaN"),
        ('{"body": {"scores": [1, -Infinity]}}', "has -Infinity"),
        ('{"body": "a", "body": "b"}', "repeats the key 'body'"),
        ('{"body": {"a": 1, "a": 2}}', "repeats the key 'a'"),
    ],
)
def test_a_json_value_that_would_change_is_a_bad_row(line, expected_error):
    bad_row, row = read_input_table(f'{line}\n\ufeff{{"body": "b", "unused": NaN}}\n').rows
    assert (bad_row.prompt, row.prompt) == (None, "b")
    assert expected_error in bad_row.error


def test_a_json_array_is_rejected():
    with pytest.raises(BadInput, match="line 1: starts a JSON array"):
        read_input_table('[\n{"body": "a"},\n{"body": "b"}\n]\n', "rows.json")


def test_many_unclosed_quotes_are_rejected():
    with pytest.raises(BadInput, match="--literal-quotes"):
        read_input_table("id,body\n" + 'a","b\n' * 2000)


def test_line_ranges_may_overlap_and_be_unbounded():
    lines = LineSet(["9-", "2-4", "3", "5", "12"])
    assert [line for line in range(1, 15) if line not in lines] == [1, 6, 7, 8]


_CSV_LINES = ["", " ", ",", "id,body", "body", "Body;x", "Total,3", "1,{}", '1,"{}', '1,{}"', "{}"]
_CSV_LINES += ['"{}', '1,"{}"', "1,{},x", "# {}", "body,id", "```", "(kg),(m)"]
_JSON_LINES = ["", "{}", '{"body": "{}"}', '{"body": NaN}', '{"id": "{}"}', '{"body": "{}"', "```"]


def test_every_line_of_a_random_file_is_accounted_for_once():
    read_count = 0
    for seed in range(3000):
        rng = random.Random(seed)
        source, patterns = rng.choice([("a.csv", _CSV_LINES), ("a.jsonl", _JSON_LINES)])
        # A line's marker shows which prompt its text reached.
        lines = [
            pattern.replace("{}", f"<{number}>")
            for number, pattern in enumerate(rng.choices(patterns, k=rng.randint(1, 15)), 1)
        ]
        if source == "a.csv":
            lines[rng.randrange(min(3, len(lines)))] = rng.choice(["id,body", "body"])
        skip, keep = ([str(rng.randint(1, 30))] for _ in range(2))
        newline = rng.choice(["\n", "\r\n", "\r"])
        try:
            table = read_input_table(newline.join(lines) + newline, source, skip=skip, keep=keep)
        except BadInput:
            continue
        read_count += 1
        spans = sorted(entry[:2] for entry in (*table.rows, *table.skipped))
        covered = [line for first, last in spans for line in range(first, last + 1)]
        assert covered == list(range(1, len(lines) + 1)), seed
        assert table.line_count == len(lines), seed
        for row in table.rows:
            assert (row.prompt is None) != (row.error is None), seed
            for number in range(1, len(lines) + 1):
                if f"<{number}>" in (row.prompt or ""):
                    assert row.line <= number <= row.last_line, seed
        header_line = next((span.line for span in table.skipped if span.reason == "header"), 0)
        for first, last, reason in table.skipped:
            if first > header_line and reason != "requested":
                assert "<" not in "".join(lines[first - 1 : last]), seed
    assert read_count > 2000
