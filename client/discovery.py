"""Finds the server of a home, and its admin key."""

import os
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from ..domain.core.home_files import ADMIN_KEY_FILE, LOCK_FILE, URL_FILE
from ..domain.errors import Unauthenticated, Unavailable


def get_default_home() -> Path:
    home = os.path.expanduser(os.environ.get("PLACET_HOME", ""))  # noqa: PTH111
    return Path(home) if home else platformdirs.user_data_path("placet")


def find_server_url(home: Path) -> str | None:
    """Return the URL of `home`'s server, or None unless that server holds the home's lock.

    The URL file alone is not enough: after a crash, any process may have bound its port.
    """
    try:
        url = (home / URL_FILE).read_text().strip()
        with FileLock(home / LOCK_FILE, timeout=0):
            # A crash left this file. It would make the next server seem ready once it had the lock.
            (home / URL_FILE).unlink(missing_ok=True)
            return None
    except Timeout:
        return url  # pyright: ignore[reportPossiblyUnboundVariable]
    except FileNotFoundError, NotADirectoryError:
        return None
    except PermissionError:
        raise Unavailable(
            "home-unusable", f"{home} belongs to another user. Set PLACET_URL and PLACET_API_KEY."
        ) from None
    except OSError as error:
        raise Unavailable(
            "home-unusable", f"{home}: {error.strerror}. Set PLACET_HOME to another directory."
        ) from None


def resolve_url_and_key(url: str | None, key: str | None, home: Path | None) -> tuple[str, str]:
    """Return the URL and key to use. A home's admin key goes only to that home's server."""
    if home is None:
        url, key = url or os.environ.get("PLACET_URL"), key or os.environ.get("PLACET_API_KEY")
    if url and key:
        return url, key
    home = home or get_default_home()
    home_url = find_server_url(home)
    if url and normalize_api_url(url) != home_url:
        raise Unauthenticated("key-missing", f"Set PLACET_API_KEY to a key for {url}.")
    if home_url is None:
        raise Unavailable("not-running", f"Placet is not running in {home}. Run `placet up`.")
    return home_url, key or _read_admin_key(home)


def normalize_api_url(url: str) -> str:
    """Return the server's base URL. `url` may be the endpoint's, which ends in `/v1`."""
    return url.rstrip("/").removesuffix("/v1")


def _read_admin_key(home: Path) -> str:
    try:
        return (home / ADMIN_KEY_FILE).read_text(errors="replace").strip()
    except OSError as error:
        raise Unauthenticated(
            "key-missing",
            f"{home / ADMIN_KEY_FILE}: {error.strerror}. Set PLACET_API_KEY, or make a new admin "
            "key with `placet down` and `placet up`.",
        ) from None
