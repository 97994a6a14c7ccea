"""Control's TLS identity. Agents pin the digest in their invitation instead of using a CA."""

import os
import ssl
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ...domain.core.canonical import compute_digest
from ...domain.errors import BadInput
from ...domain.registry.fleet_settings import NetworkApi
from ..secret_files import create_file_if_absent


def load_control_identity(home: Path) -> tuple[ssl.SSLContext, str]:
    """Return control's server context and pin, creating the certificate on first use."""
    path = home / "keys" / "fleet.pem"
    if not path.exists():
        create_file_if_absent(path, _create_self_signed_pem())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(path)
    certificate = x509.load_pem_x509_certificate(path.read_bytes())
    return context, compute_digest(certificate.public_bytes(Encoding.DER))


def create_api_tls_context(home: Path, api: NetworkApi) -> ssl.SSLContext | None:
    """Return the context for the network API, whose clients need a CA-issued certificate."""
    if not (api.certificate and api.private_key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    names = api.certificate, api.private_key
    certificate, key = (home / os.path.expanduser(name) for name in names)  # noqa: PTH111 (`Path` raises for an unknown user)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = (
            "they are not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise BadInput(
            "certificate-unusable",
            f"placet.yaml: fleet.api: {api.certificate} and {api.private_key} cannot be used "
            f"({cause}). Give PEM files, the key with no password.",
        ) from None
    return context


@cache
def get_pinning_tls_context() -> ssl.SSLContext:
    """Return a context that accepts any certificate. Check the pin before sending any data."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _create_self_signed_pem() -> bytes:
    key = Ed25519PrivateKey.generate()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "placet-control")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2020, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),  # X.509 for "no expiry"
    ).sign(key, None)
    private_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + private_pem
