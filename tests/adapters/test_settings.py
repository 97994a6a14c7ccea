"""Validation of `PLACET_*` variables, and redaction of their secrets."""

import pytest

from placet.adapters.config.settings import Settings, load_settings
from placet.domain.errors import BadInput


@pytest.mark.parametrize("name", ["PLACET_HOME", "PLACET_CACHE"])
def test_a_path_with_an_unknown_user_is_rejected_with_the_variable_name(monkeypatch, name):
    monkeypatch.setenv(name, "~no-such-user/placet")
    with pytest.raises(BadInput, match=f"{name}: it names an unknown user"):
        load_settings()


def test_settings_repr_omits_database_passwords():
    url = "postgresql://placet:hunter2@localhost/placet"
    assert "hunter2" not in repr(Settings(database_url=url, owner_database_url=url))
