import base64

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from placet.domain.core.signatures import Signer, is_signed, is_valid_ed25519_signature

SEED = bytes(range(32))


def test_signatures_match_the_cryptography_library():
    reference_key, message = Ed25519PrivateKey.from_private_bytes(SEED), b"placet/elsewhere\nabc"
    signature = base64.b64encode(reference_key.sign(message)).decode()
    assert is_signed(Signer(SEED).public_key, "elsewhere", "abc", signature)
    assert Signer(SEED).sign("elsewhere", "abc") == signature


@pytest.mark.parametrize("changed", range(4))
def test_a_signature_is_valid_only_for_its_key_purpose_and_fingerprint(changed):
    signer, other = Signer(SEED), Signer.generate()
    arguments = [signer.public_key, "manifest", "abc", signer.sign("manifest", "abc")]
    other_arguments = [other.public_key, "approval", "abd", other.sign("manifest", "abc")]
    assert is_signed(*arguments)
    arguments[changed] = other_arguments[changed]
    assert not is_signed(*arguments)


def test_bytes_cannot_be_moved_from_a_signature_to_its_message():
    signer = Signer(SEED)
    key, signature = base64.b64decode(signer.public_key), signer.sign_bytes(b"message")
    assert is_valid_ed25519_signature(key, b"message", signature)
    assert not is_valid_ed25519_signature(key, b"essage", signature + b"m")
    assert not is_valid_ed25519_signature(key[:-1], b"message", signature)
