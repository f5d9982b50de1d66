"""What the certificate Secret should hold at a given moment. No I/O.

Invariants:
- `ca.key` belongs to one certificate in `ca.crt`, which signed `tls.crt`.
- A CA leaves `ca.crt` only when every certificate that it signed has expired.
- Whatever is missing or damaged is made anew, so removing a key is how an operator forces a renewal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=90)
RENEW_BEFORE = timedelta(days=30)
CA_LIFETIME = timedelta(days=5 * 365)
CA_RENEW_BEFORE = timedelta(days=365)
# Certificates are backdated, for an API server whose clock runs behind ours.
_SKEW = timedelta(hours=1)
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class CertificateError(Exception):
    """No usable certificate can be had. The message names the cause and the fix."""


@dataclass(frozen=True)
class Pair:
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)

    @property
    def expiry(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc


def renewed(stored: Mapping[str, bytes], names: Sequence[str], now: datetime, trusted: bytes = b"") -> dict[str, bytes]:
    """Return `stored` itself, as a dict, if nothing is due.

    `trusted` is what callers trust today. It is kept when the CA is replaced, since another
    replica may still serve a certificate from a Secret that has been deleted.
    """
    bundle = _certificates(stored.get("ca.crt", b""))
    ca_key = _key(stored.get("ca.key", b""))
    ca = next((each for each in bundle if ca_key and each.public_key() == ca_key.public_key()), None)
    if ca is None or ca_key is None or ca.not_valid_after_utc - now < CA_RENEW_BEFORE:
        ca, ca_key = _authority(now)
        bundle = list(dict.fromkeys([ca, *bundle, *_certificates(trusted)]))
    elif now > ca.not_valid_before_utc + 2 * _SKEW + LIFETIME:
        bundle = [ca]

    result = {**stored, "ca.crt": b"".join(map(_pem, bundle)), "ca.key": _key_pem(ca_key)}
    if not _still_good(stored, ca, names, now):
        key = ec.generate_private_key(ec.SECP256R1())
        result["tls.crt"], result["tls.key"] = _pem(_serving(key, ca, ca_key, names, now)), _key_pem(key)
    return result


def _still_good(stored: Mapping[str, bytes], ca: x509.Certificate, names: Sequence[str], now: datetime) -> bool:
    key = _key(stored.get("tls.key", b""))
    try:
        certificate = x509.load_pem_x509_certificate(stored.get("tls.crt", b""))
        certificate.verify_directly_issued_by(ca)
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound:
        return False
    return (
        key is not None
        and key.public_key() == certificate.public_key()
        and set(map(_general_name, names)) <= set(named)
        and certificate.not_valid_after_utc - now >= RENEW_BEFORE
    )


def _authority(now: datetime) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _common_name(f"toporoute CA {now:%Y-%m-%dT%H:%M:%SZ}")
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(name, name, key, now, CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return builder.sign(key, hashes.SHA256()), key


def _serving(
    key: ec.EllipticCurvePrivateKey,
    ca: x509.Certificate,
    ca_key: ec.EllipticCurvePrivateKey,
    names: Sequence[str],
    now: datetime,
) -> x509.Certificate:
    builder = (
        _builder(_common_name("toporoute"), ca.subject, key, now, LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
    )
    return builder.sign(ca_key, hashes.SHA256())


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _key(pem: bytes) -> ec.EllipticCurvePrivateKey | None:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return None
    return key if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1) else None


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
