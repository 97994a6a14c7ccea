"""`placet audit` on exports, with no server."""

import json
import socket

import pytest
from click.testing import CliRunner

from placet.adapters.audit.exports import write_hashes
from placet.cli.main import main
from placet.domain.registry.configuration import Rules
from placet.domain.registry.state import RulesApplied
from support.audits import STORED_EXPORT, edit_event_field, find_event_index, ledgers

LEAVES = list(ledgers.generate_leaves(1))
KEY = str(ledgers.VERIFIER_KEY)


@pytest.fixture
def run_audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACET_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PLACET_URL", raising=False)
    monkeypatch.setattr(
        socket.socket, "connect", lambda *_: pytest.fail("unexpected network connection")
    )
    ledgers.write_ledger_export(tmp_path / "good", LEAVES)

    def run(*arguments):
        return CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False)

    return run


def test_an_export_verifies_and_replays_offline(run_audit):
    key = STORED_EXPORT.with_suffix(".key").read_text()
    verified = run_audit("verify", STORED_EXPORT, "--key", key)
    assert verified.exit_code == 0
    assert "owner (boundary grant)" in verified.stdout
    assert "reviewer (tool grant, signed by control)" in verified.stdout
    replayed = run_audit("replay", STORED_EXPORT, "--key", key, "--json")
    assert (replayed.exit_code, json.loads(replayed.stdout)["status"]) == (0, "passed")


def test_a_failed_audit_exits_1_and_names_the_event(run_audit, tmp_path):
    event_index = find_event_index(LEAVES, "permit-issued", 2)
    tampered_export = ledgers.write_ledger_export(
        tmp_path / "bad",
        edit_event_field(LEAVES, event_index, "data.permit.grants.0.consent", "c-1"),
    )
    verified, replayed = (
        run_audit("verify", tampered_export, "--key", KEY, "--json"),
        run_audit("replay", tampered_export),
    )
    assert (verified.exit_code, json.loads(verified.stdout)["first_bad_event"]) == (1, event_index)
    assert replayed.exit_code == 1
    assert f"Event {event_index}, permit-issued" in replayed.stdout
    assert "permit.grants[0].consent" in replayed.stdout


def test_replay_exits_1_and_reports_an_unknown_rules_version(run_audit, tmp_path):
    leaves = edit_event_field(LEAVES, find_event_index(LEAVES, "job-ended"), "data.rules", 99)
    replayed = run_audit("replay", ledgers.write_ledger_export(tmp_path / "other", leaves))
    assert (replayed.exit_code, "FAILED" in replayed.stdout) == (1, False)
    assert "version 99 of the rules" in replayed.stdout


def test_what_if_accepts_a_partial_configuration(run_audit, tmp_path):
    (tmp_path / "local.yaml").write_text("placement:\n  allow_providers: false\n")
    report = json.loads(run_audit("what-if", "good", "--policy", "local.yaml", "--json").stdout)
    assert report["sent_off_device"] == {"recorded": 32, "alternative": 0, "change": -32}
    assert "32 of 32 jobs" in run_audit("what-if", "good", "--policy", "local.yaml").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "good"], "--key"),
        (["verify", "good", "--key", KEY[:-4]], "not a whole"),
        (["verify", "nowhere", "--key", KEY], "events.jsonl"),
        (["verify", "good", "--key", KEY, "--checkpoint", "nowhere"], "No such file"),
        (["verify", "good", "--key", KEY, "--checkpoint", "."], "holds no checkpoint"),
        (["what-if", "good", "--policy", "nowhere.yaml"], "No such file"),
        (["report", "good", "--key", KEY, "--out", "no/where.html"], "No such file"),
        (["report", "good", "--key", KEY, "--out", "good/events.jsonl"], "may be evidence"),
        (["report", "--from", "2027-02-01", "--to", "2027-01-01", "--out", "x"], "Swap them"),
    ],
)
def test_bad_input_exits_2_with_the_fix(run_audit, arguments, message):
    result = run_audit(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_report_covers_only_its_period(run_audit, tmp_path):
    for last_day, sends in [("2027-02-28", 0), ("2027-03-01", 32)]:
        result = run_audit("report", "good", "--key", KEY, "--to", last_day, "--out", "report.html")
        page = (tmp_path / "report.html").read_text()
        assert (result.exit_code, page.count('class="id">j-')) == (0, sends)
        assert f"<dt>Jobs submitted</dt><dd>{sends}</dd>" in page
        assert "src=" not in page and "href=" not in page


def test_a_report_describes_each_rule_change(run_audit, tmp_path):
    builder, rules = ledgers.LedgerBuilder(), Rules.model_validate(ledgers.RULES)
    stricter = rules.placement.replace(allow_external=False)
    builder.change(RulesApplied(rules=rules.replace(placement=stricter, providers={})))
    export_directory = ledgers.write_ledger_export(tmp_path / "changed", builder.leaves)
    assert (
        run_audit("report", export_directory, "--key", KEY, "--out", "report.html").exit_code == 0
    )
    provider = min(rules.providers)
    expected_text = f"placement.allow_external: true to false; providers.{provider} removed"
    assert expected_text in (tmp_path / "report.html").read_text()


def test_replay_without_a_key_warns_that_events_are_unverified(run_audit):
    assert "not verified" in run_audit("replay", "good").stdout
    assert "not verified" not in run_audit("replay", "good", "--key", KEY).stdout


def test_a_truncation_without_leaf_hashes_warns_of_possible_earlier_edits(run_audit, tmp_path):
    full_export, truncated_export = (
        tmp_path / "good",
        ledgers.write_ledger_export(tmp_path / "cut", LEAVES[:-1]),
    )
    arguments = "verify", truncated_export, "--key", KEY, "--checkpoint", full_export
    assert "earlier events may have changed too" in run_audit(*arguments).stdout
    write_hashes(full_export)
    output = run_audit(*arguments).stdout
    assert "ends before it" in output and "may have changed" not in output


def test_ledger_text_is_escaped_in_html_and_on_the_terminal(run_audit, tmp_path):
    event_index, text = (
        find_event_index(LEAVES, "dispatch-claimed"),
        "<script>alert(1)</script>\x1b[2J",
    )
    tampered_export = ledgers.write_ledger_export(
        tmp_path / "bad", edit_event_field(LEAVES, event_index, "data.destination", text)
    )
    assert run_audit("report", tampered_export, "--key", KEY, "--out", "report.html").exit_code == 1
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "\\x1b[2J" in run_audit("verify", tampered_export, "--key", KEY).stdout


def test_a_ledger_too_damaged_to_replay_still_gets_a_report(run_audit, tmp_path):
    tampered_export = ledgers.write_ledger_export(
        tmp_path / "bad", [*LEAVES[:9], b"\xff", *LEAVES[10:]]
    )
    assert run_audit("report", tampered_export, "--key", KEY, "--out", "report.html").exit_code == 1
    assert "Event 9" in (tmp_path / "report.html").read_text()
