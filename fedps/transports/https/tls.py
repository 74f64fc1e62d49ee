"""TLS in which the server's line on the roster is the only certificate authority.

The handshake checks it, so a site sends nothing to anyone else, whatever the host is called.
"""

import os
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_PEM = serialization.Encoding.PEM
_AUTHORITY = "FedPS roster"


def server_context(identity: Ed25519PrivateKey) -> ssl.SSLContext:
    """With a key for this run alone, which the server's lasting one certifies."""
    key, password = Ed25519PrivateKey.generate(), os.urandom(32).hex().encode()
    encryption = serialization.BestAvailableEncryption(password)
    pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module takes keys only from files.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.pem")
        path.write_bytes(pem + _certificate("FedPS server", key.public_key(), identity))
        context.load_cert_chain(path, password=password)
    return context


def client_context(server_key: bytes) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    # A trust anchor stands for its name and key, so its own signature can be anyone's.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    public = Ed25519PublicKey.from_public_bytes(server_key)
    anchor = _certificate(_AUTHORITY, public, Ed25519PrivateKey.generate())
    context.load_verify_locations(cadata=anchor.decode())
    return context


def _context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def _certificate(subject: str, key: Ed25519PublicKey, signer: Ed25519PrivateKey) -> bytes:
    """It never expires, so that no site's clock matters. A new roster line revokes it."""

    def named(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    builder = x509.CertificateBuilder(
        named(_AUTHORITY),
        named(subject),
        key,
        x509.random_serial_number(),
        datetime(2000, 1, 1, tzinfo=UTC),
        datetime(9999, 12, 31, tzinfo=UTC),
    )
    constraints = x509.BasicConstraints(ca=subject == _AUTHORITY, path_length=None)
    return builder.add_extension(constraints, critical=True).sign(signer, None).public_bytes(_PEM)
