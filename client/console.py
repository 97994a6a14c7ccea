"""Web console sign-in operations."""

from ..domain.operations.server_status import SignInLink
from .operations import ApiCall, ApiResource, AsyncMode, SyncMode, operation


class Console[Mode: (SyncMode, AsyncMode)](ApiResource[Mode]):
    @operation
    def sign_in_link(self) -> ApiCall[SignInLink]:
        return ApiCall("POST", "/api/console/links", SignInLink)
