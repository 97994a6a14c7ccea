"""The API resources that both clients expose. Each is imported on first use."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .operations import ApiCall, AsyncMode, SyncMode

if TYPE_CHECKING:
    from .audit import Audit
    from .authority import Approvals, Consents
    from .batches import Batches
    from .console import Console
    from .fleet import Fleet
    from .hosts import Hosts
    from .jobs import Jobs
    from .proofs import Proofs
    from .qualifications import Qualifications
    from .service import Keys, Service


class ApiResources[Mode: (SyncMode, AsyncMode)]:
    def __init__(self, url: str, send: Callable[[ApiCall[Any]], Any]) -> None:
        self.url = url
        self._send = send

    @cached_property
    def approvals(self) -> Approvals[Mode]:
        from .authority import Approvals

        return Approvals(self._send)

    @cached_property
    def audit(self) -> Audit[Mode]:
        from .audit import Audit

        return Audit(self._send)

    @cached_property
    def batches(self) -> Batches[Mode]:
        from .batches import Batches

        return Batches(self._send)

    @cached_property
    def consents(self) -> Consents[Mode]:
        from .authority import Consents

        return Consents(self._send)

    @cached_property
    def console(self) -> Console[Mode]:
        from .console import Console

        return Console(self._send)

    @cached_property
    def fleet(self) -> Fleet[Mode]:
        from .fleet import Fleet

        return Fleet(self._send)

    @cached_property
    def hosts(self) -> Hosts[Mode]:
        from .hosts import Hosts

        return Hosts(self._send)

    @cached_property
    def jobs(self) -> Jobs[Mode]:
        from .jobs import Jobs

        return Jobs(self._send)

    @cached_property
    def keys(self) -> Keys[Mode]:
        from .service import Keys

        return Keys(self._send)

    @cached_property
    def proofs(self) -> Proofs[Mode]:
        from .proofs import Proofs

        return Proofs(self._send)

    @cached_property
    def qualifications(self) -> Qualifications[Mode]:
        from .qualifications import Qualifications

        return Qualifications(self._send)

    @cached_property
    def service(self) -> Service[Mode]:
        from .service import Service

        return Service(self._send)
