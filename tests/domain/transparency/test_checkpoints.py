from base64 import b64decode, b64encode

import pytest

from placet.domain.core.signatures import Signer
from placet.domain.errors import BadInput
from placet.domain.transparency.checkpoints import (
    BadCheckpoint,
    Checkpoint,
    VerifierKey,
    verify_checkpoint,
)
from placet.domain.transparency.merkle import compute_root, hash_leaf

OLD_SIGNER, NEW_SIGNER = Signer(b"o" * 32), Signer(b"n" * 32)
CHECKPOINT = Checkpoint("placet/ledger", 2, compute_root(map(hash_leaf, [b"a", b"b"])))
KEY, NEW_KEY = (
    VerifierKey.from_signer(CHECKPOINT.origin, signer) for signer in (OLD_SIGNER, NEW_SIGNER)
)
NOTE = CHECKPOINT.sign_note(OLD_SIGNER)


def get_error_code(note, keys=(KEY,)):
    with pytest.raises(BadCheckpoint) as raised:
        verify_checkpoint(note, keys)
    return raised.value.code


def test_keys_and_signatures_agree_with_the_signed_note_example():
    text = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    signature = b64decode(
        "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM="
    )
    key = VerifierKey.parse(text)
    assert (str(key), key.id) == (text, signature[:4])
    assert key.is_valid_signature("This is an example message.\n", signature[4:])


def test_note_is_three_lines_a_blank_line_and_their_signature():
    text = f"placet/ledger\n2\n{b64encode(CHECKPOINT.root).decode()}\n"
    signature = b64encode(KEY.id + OLD_SIGNER.sign_bytes(text.encode())).decode()
    assert f"{text}\n\u2014 placet/ledger {signature}\n" == NOTE
    assert verify_checkpoint(NOTE, [KEY]) == CHECKPOINT


def test_key_round_trips_through_text_even_if_its_base64_contains_a_plus():
    keys = [VerifierKey.from_signer("log", Signer(bytes([seed]) * 32)) for seed in range(20)]
    assert any(str(key).count("+") > 2 for key in keys)
    assert [VerifierKey.parse(f" {key}\r\n") for key in keys] == keys


@pytest.mark.parametrize("text", ["", str(KEY)[:-1], "x" + str(KEY), OLD_SIGNER.public_key])
def test_a_mistyped_key_is_bad_input(text):
    with pytest.raises(BadInput, match="placet audit key"):
        VerifierKey.parse(text)


def test_any_changed_character_fails_verification():
    for index, character in enumerate(NOTE):
        assert get_error_code(NOTE[:index] + ("7" if character != "7" else "z") + NOTE[index + 1 :])
    assert get_error_code(NOTE.replace("\n2\n", "\n1\n")) == "checkpoint-forged"
    assert get_error_code(NOTE.replace("\n2\n", "\n02\n")) == "checkpoint-malformed"
    assert get_error_code(NOTE.partition("\u2014")[0]) == "checkpoint-malformed"


def test_rotation_keeps_old_checkpoints_verifiable_and_unknown_signatures_are_ignored():
    assert verify_checkpoint(NOTE, [NEW_KEY, KEY]) == CHECKPOINT
    assert get_error_code(NOTE, [NEW_KEY]) == "checkpoint-untrusted"
    cosigned = NOTE + CHECKPOINT.sign_note(NEW_SIGNER).partition("\n\n")[2]
    for key in (KEY, NEW_KEY):
        assert verify_checkpoint(cosigned, [key]) == CHECKPOINT


def test_key_is_valid_only_for_its_own_log():
    text = NOTE.partition("\n\n")[0].replace("placet/ledger", "another") + "\n"
    signature = b64encode(KEY.id + OLD_SIGNER.sign_bytes(text.encode())).decode()
    assert get_error_code(f"{text}\n\u2014 {KEY.name} {signature}\n") == "checkpoint-untrusted"


@pytest.mark.parametrize(
    "saved", [NOTE.replace("\n", "\r\n"), NOTE.replace("\n", " \n"), NOTE.rstrip(), f"\n{NOTE}\n\n"]
)
def test_a_copy_that_an_editor_saved_still_verifies(saved):
    assert verify_checkpoint(saved, [KEY]) == CHECKPOINT
