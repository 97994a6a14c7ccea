"""Documentation checks that need no server: links, files, options and cited tests."""

import json
import re
import shlex

import click
import pytest
import yaml

from placet.adapters.config.documents import parse_document
from placet.cli.main import main
from placet.domain.jobs.events import Session
from placet.domain.qualification.policy import QualificationPolicy
from placet.domain.qualification.suite import Suite
from placet.domain.registry.configuration import Configuration
from support.docs import (
    PAGES,
    ROOT,
    SKIPPED_COMMANDS,
    extract_code_blocks,
    extract_commands,
    extract_prose,
)

parametrize_pages = pytest.mark.parametrize("page", PAGES)

_MODEL_BY_KEY = {"tasks": Suite, "suite": QualificationPolicy, "candidate": Session}


def extract_anchors(path):
    headings = re.findall(r"^#+ (.+)", extract_prose(str(path.relative_to(ROOT))), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolve_command(arguments):
    """Return the command that `arguments` name, and its remaining arguments."""
    command = main
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        command = command.get_command(click.Context(command), name)
        assert command, f"there is no command {name}"
    return command, arguments


def parse_placet_calls(line):
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    calls, current = [], None
    for token in lexer:
        if set(token) <= set(lexer.punctuation_chars):
            current = None
        elif current is not None:
            current.append(token)
        elif token in ("placet", ".venv/bin/placet"):
            calls.append(current := [])
    return calls


@parametrize_pages
def test_each_link_resolves_to_a_file_and_heading(page):
    page_path = ROOT / page
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", extract_prose(page)):
        name, _, anchor = link.partition("#")
        target = (page_path.parent / name if name else page_path).resolve()
        assert target.exists(), link
        assert not anchor or anchor in extract_anchors(target), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]


@parametrize_pages
def test_each_documented_file_parses(page):
    assert {block.language for block in extract_code_blocks(page)} <= {
        "",
        "text",
        "sh",
        "python",
        "yaml",
        "json",
        "sql",
    }
    for block in extract_code_blocks(page, "json"):
        json.loads(block.text)
    for block in extract_code_blocks(page, "yaml"):
        keys = yaml.safe_load(block.text)
        model = next((model for key, model in _MODEL_BY_KEY.items() if key in keys), Configuration)
        parse_document(block.text, model, source=page)


@parametrize_pages
def test_each_documented_command_parses(page):
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in extract_commands(page):
        assert set(re.findall(r"^make (\w+)", line)) <= set(targets)
        for arguments in parse_placet_calls(line):
            command, remaining_arguments = resolve_command(arguments)
            command.make_context("placet", remaining_arguments)


@parametrize_pages
def test_each_inline_command_and_its_options_exist(page):
    for span in re.findall(r"`(placet\s[^`]+)`", extract_prose(page)):
        command, remaining_arguments = resolve_command(span.split()[1:])
        option_names = {
            name
            for parameter in command.get_params(click.Context(command))
            for name in parameter.opts
        }
        assert {token for token in remaining_arguments if token.startswith("--")} <= option_names, (
            span
        )


def test_an_unknown_option_is_detected():
    (arguments,) = parse_placet_calls("KEY=$(placet keys create ci --rol submit) # or placet down")
    command, remaining_arguments = resolve_command(arguments)
    with pytest.raises(click.NoSuchOption):
        command.make_context("placet", remaining_arguments)


def test_each_skipped_command_pattern_is_still_used():
    documented_lines = [line for page in PAGES for line in extract_commands(page)]
    assert [
        pattern
        for pattern in SKIPPED_COMMANDS
        if not any(re.search(pattern, line) for line in documented_lines)
    ] == []


def test_each_guarantee_names_a_test_that_exists():
    rows = re.findall(r"^\| (?!Placet promises|---)(.+)", PAGES["docs/guarantees.md"], re.MULTILINE)
    assert rows
    for row in rows:
        cited_tests = re.findall(r"\[(test_\w+)\]\(\.\./([^)]+)\)", row)
        assert cited_tests, row
        for test, path in cited_tests:
            assert f"def {test}(" in (ROOT / path).read_text(), test
