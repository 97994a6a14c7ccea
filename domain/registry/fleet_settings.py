"""The `fleet` section of `placet.yaml`. By default, no listener is exposed to the network."""

import re
from ipaddress import ip_address
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, model_validator

from ..core.records import Record

_ADDRESS = re.compile(
    r"(?:\[([0-9A-Fa-f:.]{2,45})\]|([A-Za-z0-9][\w.-]{0,252})):([0-9]{1,5})", re.A
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.strip())
        if (
            not match
            or not 0 < int(match[3]) < 2**16
            or not _is_valid_hostname(match[1] or match[2])
        ):
            raise ValueError("write a host and a port, such as 0.0.0.0:7443 or [::1]:7443")
        return cls(match[1] or match[2], int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_valid_hostname(name: str) -> bool:
    return all(0 < len(label) < 64 for label in name.removesuffix(".").split("."))


AddressText = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]


class NetworkApi(Record):
    """The network listener for the API, `/v1` and the console.

    Paths are relative to `PLACET_HOME`.
    """

    listen: AddressText
    certificate: str | None = None
    private_key: str | None = None
    behind_tls_proxy: bool = False

    @model_validator(mode="after")
    def _validate_tls(self) -> Self:
        if bool(self.certificate) != bool(self.private_key):
            raise ValueError("give both certificate and private_key")
        if not (self.certificate or self.behind_tls_proxy):
            raise ValueError(
                "keys and prompts would cross the network in clear text. Give certificate and "
                "private_key, or put a TLS proxy in front and set behind_tls_proxy: true"
            )
        return self


class FleetSettings(Record):
    listen: AddressText | None = None  # for agents; by default a port on loopback
    advertise: AddressText | None = None  # the address in invitations, if it differs from `listen`
    api: NetworkApi | None = None

    @model_validator(mode="after")
    def _validate_advertise(self) -> Self:
        if self.advertise and not self.listen:
            raise ValueError("advertise needs listen, such as listen: 0.0.0.0:7443")
        if self.advertise and Address.parse(self.advertise).is_wildcard:
            raise ValueError("advertise must be an address that agents can reach, not a wildcard")
        return self
