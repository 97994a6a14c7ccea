"""Backups are age files that another implementation opens, written in constant memory."""

import io
import os
import tracemalloc
from pathlib import Path

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from placet.adapters.backup import age_passphrase
from placet.adapters.backup.age_passphrase import CHUNK_BYTES
from placet.adapters.backup.encryption import (
    Identities,
    Passphrase,
    Recipients,
    open_decrypted,
    open_encrypted,
)
from placet.domain.errors import BadInput

PASSPHRASE = "pässphrase"


@pytest.fixture(autouse=True)
def low_work_factor(monkeypatch):
    monkeypatch.setattr(age_passphrase, "WORK_FACTOR", 4)


@pytest.fixture(params=["passphrase", "x25519", "ssh"])
def key_pair(request, tmp_path):
    """An encryption key, and the key that decrypts its files."""
    if request.param == "passphrase":
        return (Passphrase(PASSPHRASE.encode()),) * 2
    identity_file = tmp_path / "identity"
    if request.param == "x25519":
        identity = pyrage.x25519.Identity.generate()
        identity_file.write_text(f"# a comment\n\n{identity}\n")
        recipient = str(identity.to_public())
    else:
        key, encoding = Ed25519PrivateKey.generate(), serialization.Encoding
        identity_file.write_bytes(
            key.private_bytes(
                encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            )
        )
        public_key = key.public_key()
        recipient = public_key.public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        recipient = f"{recipient.decode()} user@host"
    return Recipients.parse([recipient]), Identities.read(identity_file)


async def write_encrypted(file, key, data):
    async with open_encrypted(file, key) as output:
        output.write(data)


def read_decrypted(file, key):
    with open_decrypted(file, key, file.parent) as plaintext:
        plaintext.seek(0)
        return plaintext.read()


@pytest.mark.parametrize("size", [0, CHUNK_BYTES, CHUNK_BYTES + 1, 300 * CHUNK_BYTES])
def test_pyrage_decrypts_a_passphrase_file(size):
    data, target = os.urandom(size), io.BytesIO()
    age_passphrase.encrypt_stream(io.BytesIO(data), target, PASSPHRASE.encode())
    assert pyrage.passphrase.decrypt(target.getvalue(), PASSPHRASE) == data


def test_a_passphrase_file_from_pyrage_is_decrypted(tmp_path):
    data, file = os.urandom(2 * CHUNK_BYTES), tmp_path / "backup"
    file.write_bytes(pyrage.passphrase.encrypt(data, PASSPHRASE))
    assert read_decrypted(file, Passphrase(PASSPHRASE.encode())) == data


async def test_a_truncated_altered_or_extended_file_is_rejected(key_pair, tmp_path):
    data, file = os.urandom(2 * CHUNK_BYTES), tmp_path / "backup"
    await write_encrypted(file, key_pair[0], data)
    assert read_decrypted(file, key_pair[1]) == data

    intact = file.read_bytes()
    mac_index = intact.index(b"\n--- ") + 5
    damaged = [intact[:end] for end in (40, mac_index + 44, -CHUNK_BYTES - 16, -1)]
    damaged += [intact + b"\0"]
    for index in (45, mac_index, mac_index + 50, len(intact) - 1):
        replacement = b"B" if intact[index : index + 1] == b"A" else b"A"
        damaged.append(intact[:index] + replacement + intact[index + 1 :])
    for variant in damaged:
        file.write_bytes(variant)
        with pytest.raises(BadInput, match="Nothing was changed"):
            read_decrypted(file, key_pair[1])


async def test_an_excessive_work_factor_is_rejected(tmp_path):
    file, key = tmp_path / "backup", Passphrase(b"secret")
    await write_encrypted(file, key, b"data")
    file.write_bytes(file.read_bytes().replace(b" 4\n", b" 40\n", 1))
    with pytest.raises(BadInput, match="altered"):
        read_decrypted(file, key)


async def test_memory_does_not_grow_with_the_file(key_pair, tmp_path):
    file, block = tmp_path / "backup", bytes(CHUNK_BYTES)
    tracemalloc.start()
    try:
        async with open_encrypted(file, key_pair[0]) as output:
            output.writelines(block for _ in range(256))
        with open_decrypted(file, key_pair[1], tmp_path) as plaintext:
            assert plaintext.seek(0, os.SEEK_END) == 256 * CHUNK_BYTES
        assert tracemalloc.get_traced_memory()[1] < 32 * CHUNK_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("size", [10, 100 * CHUNK_BYTES])
async def test_a_full_disk_is_reported(key_pair, size):
    with pytest.raises(OSError, match="No space left"):
        await write_encrypted(Path("/dev/full"), key_pair[0], bytes(size))


def test_a_private_key_given_as_a_recipient_is_not_echoed():
    secret = str(pyrage.x25519.Identity.generate())
    with pytest.raises(BadInput, match="Recipient 1") as raised:
        Recipients.parse([secret])
    assert secret not in raised.value.message
