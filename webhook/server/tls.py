"""Where the serving certificate comes from, and the source that reads it from a directory."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from webhook.cluster.certificates import LOOPBACK, CertificateError, Pair, renewed


class CertificateSource(Protocol):
    poll_seconds: float

    def load(self) -> Pair:
        """Return the pair to serve now, or raise CertificateError."""


class DirectoryCertificate:
    """`tls.crt` and `tls.key`, read by content so that any way of swapping them is seen."""

    poll_seconds = 1.0

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._pair: Pair | None = None

    def make_if_missing(self, host: str) -> None:
        """Make a pair for local use, and the `ca.crt` that verifies it. Nothing is ever overwritten."""
        names = ("tls.key", "tls.crt", "ca.crt")
        if any(os.path.lexists(self._directory / name) for name in names[:2]):
            return
        made = renewed({}, list(dict.fromkeys([*LOOPBACK, host])), datetime.now(UTC))
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            for name in names:
                # ca.crt is appended to: one that is already there may be trusted for other reasons.
                mode = 0o600 if name == "tls.key" else 0o644
                flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if name == "ca.crt" else os.O_EXCL)
                with open(os.open(self._directory / name, flags, mode), "wb") as file:
                    file.write(made[name])
        except OSError as error:
            raise CertificateError(
                f"cannot make a certificate in {self._directory}: {error.strerror}. Give a writable --cert-dir"
            ) from error

    def load(self) -> Pair:
        try:
            pair = Pair((self._directory / "tls.crt").read_bytes(), (self._directory / "tls.key").read_bytes())
        except OSError as error:
            raise CertificateError(
                f"cannot read {error.filename}: {error.strerror}. Provide both tls.crt and tls.key, or neither"
            ) from error
        # Checking an RSA key takes tens of milliseconds, so an unchanged pair is not checked again.
        if pair != self._pair and (fault := _fault(pair)):
            raise CertificateError(
                f"in {self._directory}, {fault}. Replace tls.crt and tls.key, or remove both to have them made at start"
            )
        self._pair = pair
        return pair


def _fault(pair: Pair) -> str | None:
    try:
        certificate = x509.load_pem_x509_certificates(pair.certificate)[0]
        public = certificate.public_key()
    except ValueError, UnsupportedAlgorithm:
        return "tls.crt is not a PEM certificate"
    try:
        key = serialization.load_pem_private_key(pair.key, password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return "tls.key is not an unencrypted PEM key"
    return _unservable(certificate, key) if key.public_key() == public else "tls.key is not the key of tls.crt"


def _unservable(certificate: x509.Certificate, key: object) -> str | None:
    # Granian's TLS library panics on anything else.
    if certificate.version != x509.Version.v3:
        return "tls.crt is not an X.509 version 3 certificate"
    if not (
        isinstance(key, ed25519.Ed25519PrivateKey)
        or (isinstance(key, rsa.RSAPrivateKey) and key.key_size in (2048, 3072, 4096))
        or (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1))
    ):
        return "tls.key is none of RSA 2048, 3072 or 4096, P-256, P-384 and Ed25519"
    if certificate.not_valid_after_utc < datetime.now(UTC):
        return f"tls.crt expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    return None
