"""Rejects misspelled Placet headers, which would otherwise be ignored."""

from collections.abc import Collection

from aiohttp import web

from ..domain.errors import BadInput

_MAX_QUOTED_CHARACTERS = 60


def reject_unknown_placet_headers(http: web.Request, accepted: Collection[str] = ()) -> None:
    """Raise `BadInput` for a header with `placet` in its name, unless it is in `accepted`."""
    for name in http.headers:
        lowercase_name = name.lower()
        if "placet" in lowercase_name and lowercase_name not in map(str.lower, accepted):
            advice = f"It accepts: {', '.join(accepted)}." if accepted else "It accepts none."
            raise BadInput(
                "header-unknown",
                f"{name[:_MAX_QUOTED_CHARACTERS]} is not a Placet header of this route. {advice}",
            )
