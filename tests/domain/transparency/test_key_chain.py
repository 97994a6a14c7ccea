from placet.domain.core.signatures import Signer
from placet.domain.registry.state import ControlKeyAdded
from placet.domain.transparency.checkpoints import VerifierKey
from placet.domain.transparency.key_chain import endorse_key, list_trusted_keys

FIRST, SECOND, THIRD, UNTRUSTED = (Signer(bytes([seed]) * 32) for seed in range(4))
CHAIN = [
    ControlKeyAdded(public_key=FIRST.public_key),
    endorse_key(FIRST, SECOND.public_key),
    endorse_key(SECOND, THIRD.public_key),
]


def make_keys(*signers):
    return [VerifierKey.from_signer("log", signer) for signer in signers]


def test_trust_propagates_only_forward_from_the_trust_anchor():
    assert list_trusted_keys(*make_keys(FIRST), CHAIN) == make_keys(FIRST, SECOND, THIRD)
    assert list_trusted_keys(*make_keys(SECOND), CHAIN) == make_keys(SECOND, THIRD)
    assert list_trusted_keys(*make_keys(UNTRUSTED), CHAIN) == make_keys(UNTRUSTED)


def test_only_the_latest_key_can_endorse():
    inserted = [
        ControlKeyAdded(public_key=UNTRUSTED.public_key),
        endorse_key(UNTRUSTED, UNTRUSTED.public_key),
        endorse_key(FIRST, UNTRUSTED.public_key),
        CHAIN[2].replace(public_key=UNTRUSTED.public_key),
    ]
    assert list_trusted_keys(*make_keys(FIRST), [*CHAIN[:2], *inserted]) == make_keys(FIRST, SECOND)
