"""Restrictions on API keys that are used from another machine."""

from typing import Self

from ..authority.api_keys import ApiKey
from ..core.enums import Sensitivity
from ..errors import Forbidden


class NetworkKey(ApiKey):
    """The API key of a network request, whose content has therefore already left its device."""

    @classmethod
    def from_key(cls, key: ApiKey) -> Self:
        return cls.model_construct(**{name: getattr(key, name) for name in ApiKey.model_fields})

    def resolve_sensitivity(self, requested: Sensitivity | None) -> Sensitivity:
        sensitivity = super().resolve_sensitivity(requested)
        if sensitivity is Sensitivity.CLASSIFIED:
            raise Forbidden(
                "classified-over-network",
                "A classified job is accepted only from the machine that runs it. "
                "Run `placet agent` on yours, and submit it there.",
            )
        return sensitivity
