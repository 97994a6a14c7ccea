"""The `audit` section of `placet.yaml`."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from ..core.durations import Duration
from ..core.records import Record
from ..routing.providers import HttpUrl, VariableName, is_loopback


class AuditSettings(Record):
    """Audit schedule. Each audit publishes its checkpoint to the directory, the URL, or both."""

    scheduled: bool = True
    every: Duration = timedelta(days=1)
    publish_folder: str | None = Field(default=None, min_length=1)  # relative to the home
    publish_url: HttpUrl | None = None
    publish_token_env: VariableName | None = None  # holds a bearer token for the URL

    @model_validator(mode="after")
    def _validate_publish_token(self) -> Self:
        url = self.publish_url
        if self.publish_token_env and url is None:
            raise ValueError("publish_token_env needs a publish_url; add one")
        if self.publish_token_env and url and url.startswith("http:") and not is_loopback(url):
            raise ValueError("http:// would send the token unencrypted; use https://")
        return self
