"""A provider's own description of a failed request."""

from pydantic import Field

from .records import Record

MAX_ERROR_MESSAGE_CHARACTERS = 2000


class ProviderError(Record):
    """An error object from a provider's response.

    `message` may quote the prompt, so it is content and must not reach the ledger or a log.
    `type`, `code` and `param` hold allow-listed values only, and are safe to record.
    """

    message: str = Field(max_length=MAX_ERROR_MESSAGE_CHARACTERS, repr=False)
    type: str | None = None
    code: str | None = None
    param: str | None = None
