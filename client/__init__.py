"""The public Python API: `Client` and `AsyncClient`, and the records that their calls take.

Each name is imported on first use, since a command needs few of them and should start quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..domain.authority.api_keys import KeyTerms, Role
    from ..domain.authority.consents import ConsentRequest
    from ..domain.core.enums import Category, Sensitivity
    from ..domain.core.inference import ChatRequest, Message
    from ..domain.errors import PlacetError
    from ..domain.fleet.campaigns import CampaignView, FleetRequest
    from ..domain.fleet.matrix import Matrix
    from ..domain.jobs.content import JobRequest
    from ..domain.jobs.events import Status
    from ..domain.jobs.views import JobView
    from ..domain.qualification.progress import QualifyRequest, RunView
    from .connection import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "CampaignView",
    "Category",
    "ChatRequest",
    "Client",
    "ConsentRequest",
    "FleetRequest",
    "JobRequest",
    "JobView",
    "KeyTerms",
    "Matrix",
    "Message",
    "PlacetError",
    "QualifyRequest",
    "Role",
    "RunView",
    "Sensitivity",
    "Status",
]

_MODULES = {
    "AsyncClient": ".connection",
    "CampaignView": "..domain.fleet.campaigns",
    "Category": "..domain.core.enums",
    "ChatRequest": "..domain.core.inference",
    "Client": ".connection",
    "ConsentRequest": "..domain.authority.consents",
    "FleetRequest": "..domain.fleet.campaigns",
    "JobRequest": "..domain.jobs.content",
    "JobView": "..domain.jobs.views",
    "KeyTerms": "..domain.authority.api_keys",
    "Matrix": "..domain.fleet.matrix",
    "Message": "..domain.core.inference",
    "PlacetError": "..domain.errors",
    "QualifyRequest": "..domain.qualification.progress",
    "Role": "..domain.authority.api_keys",
    "RunView": "..domain.qualification.progress",
    "Sensitivity": "..domain.core.enums",
    "Status": "..domain.jobs.events",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
