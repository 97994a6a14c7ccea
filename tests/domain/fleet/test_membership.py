"""Invitation tokens, host selectors and listener settings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from placet.domain.errors import BadInput
from placet.domain.fleet.hosts import select_hosts
from placet.domain.fleet.invitations import InvitationToken
from placet.domain.registry.fleet_settings import FleetSettings
from placet.domain.registry.state import Host, Registry

TOKEN = InvitationToken(address="[2001:db8::1]:7443", pin="ab" * 32, secret="s" * 43)


@given(st.integers(0, len(TOKEN.text)), st.sampled_from(["\n", "\r\n", " ", "\u00a0"]))
def test_token_parses_after_line_wrapping(index, whitespace):
    assert InvitationToken.parse(TOKEN.text[:index] + whitespace + TOKEN.text[index:]) == TOKEN


@given(st.integers(0, len(TOKEN.text) - 1).map(lambda end: TOKEN.text[:end]) | st.text())
def test_truncated_token_or_arbitrary_text_is_rejected(text):
    with pytest.raises(BadInput, match="invitation token is incomplete"):
        InvitationToken.parse(text)


HOSTS = [
    Host(id="h-1", public_key="", labels=["gpu", "oslo"]),
    Host(id="h-2", public_key="", labels=["gpu"]),
    Host(id="h-3", public_key=""),
    Host(id="h-4", public_key="", labels=["gpu", "old"], revoked=True),
]
REGISTRY = Registry(hosts={host.id: host for host in HOSTS})


@pytest.mark.parametrize(
    ("selector", "expected_numbers"),
    [(["all"], "123"), (["gpu"], "12"), (["gpu+oslo"], "1"), (["h-3", "oslo", "h-1"], "13")],
)
def test_selector_matches_active_hosts_by_id_and_label(selector, expected_numbers):
    assert [host.id for host in select_hosts(REGISTRY, selector)] == [
        f"h-{number}" for number in expected_numbers
    ]


@pytest.mark.parametrize("term", ["gpus", "old", "h-4", ""])
def test_term_that_matches_no_active_host_is_an_error(term):
    with pytest.raises(BadInput, match="No host has"):
        select_hosts(REGISTRY, ["gpu", term])


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"api": {"listen": "0.0.0.0:8080"}}, "clear text"),
        ({"api": {"listen": "0.0.0.0:8080", "certificate": "a.pem"}}, "give both"),
        ({"listen": "0.0.0.0"}, "a host and a port"),
        ({"listen": "https://control:7443"}, "a host and a port"),
        ({"listen": "control:70000"}, "a host and a port"),
        ({"listen": "a..b:1"}, "a host and a port"),
        ({"advertise": "control:7443"}, "needs listen"),
        ({"listen": "0.0.0.0:1", "advertise": "0.0.0.0:1"}, "not a wildcard"),
    ],
)
def test_unsafe_or_unusable_setting_is_rejected_with_a_reason(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        FleetSettings(**settings)
