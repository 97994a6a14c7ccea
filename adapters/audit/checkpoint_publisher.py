"""Publishes checkpoints to destinations from which the operator cannot retract them."""

import asyncio
import os
from pathlib import Path

import aiohttp

from ...domain.errors import Unavailable
from ...domain.registry.audit_settings import AuditSettings
from ...domain.routing.providers import is_loopback
from ...domain.transparency.checkpoints import parse_unverified_checkpoint
from .exports import PUBLISHED_SUFFIX

POST_TIMEOUT_S = 30


async def publish_checkpoint(note: str, settings: AuditSettings, home: Path) -> None:
    """Publish `note` to every configured destination, and then raise the first failure."""
    attempts = (
        [_post_checkpoint(note, settings.publish_url, settings.publish_token_env)]
        if settings.publish_url
        else []
    )
    if settings.publish_folder:
        directory = home / os.path.expanduser(settings.publish_folder)  # noqa: PTH111
        attempts.append(asyncio.to_thread(_write_checkpoint, note, directory))
    for error in await asyncio.gather(*attempts, return_exceptions=True):
        if error:
            raise error


def _write_checkpoint(note: str, directory: Path) -> None:
    """Write `note` under a name with its root, so a rewritten ledger cannot overwrite it."""
    checkpoint = parse_unverified_checkpoint(note)
    origin = checkpoint.origin.replace("/", "-")
    name = f"{origin}-{checkpoint.size:012}-{checkpoint.root.hex()[:16]}"
    path, temp_path = directory / f"{name}{PUBLISHED_SUFFIX}", directory / f".{name}.part"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            temp_path.write_bytes(note.encode())
            temp_path.replace(path)
    except OSError as error:
        raise _build_error(f"{directory}: {error.strerror}") from None


async def _post_checkpoint(note: str, url: str, token_env: str | None) -> None:
    headers = {"Content-Type": "text/plain; charset=utf-8"}
    if token_env:
        token = os.environ.get(token_env, "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise _build_error(f"{token_env} holds no token in the environment of `placet up`")
        headers["Authorization"] = f"Bearer {token}"
    timeout = aiohttp.ClientTimeout(total=POST_TIMEOUT_S)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=not is_loopback(url)) as session,
            session.post(
                url, data=note.encode(), headers=headers, allow_redirects=False
            ) as response,
        ):
            status = response.status
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _build_error(f"{url} did not respond ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise _build_error(f"{url} answered {status}")


def _build_error(cause: str) -> Unavailable:
    return Unavailable(
        "checkpoint-unpublished",
        f"The checkpoint was not published: {cause}. Check `audit` in placet.yaml.",
    )
