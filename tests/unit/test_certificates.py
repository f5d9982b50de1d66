from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.verification import PolicyBuilder, Store

from webhook.cluster.certificates import CertificateError, Pair, renewed
from webhook.server.tls import DirectoryCertificate

NAMES = ["toporoute.toporoute-system.svc", "127.0.0.1"]
NOW = datetime.now(UTC)


def after(days):
    return NOW + timedelta(days=days)


def verify(served, bundle, when):
    policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(bundle["ca.crt"]))).time(when)
    verifier = policy.build_server_verifier(x509.DNSName(NAMES[0]))
    verifier.verify(x509.load_pem_x509_certificate(served["tls.crt"]), [])


def changed(before, later):
    return {key for key in later if later[key] != before.get(key)}


@pytest.fixture
def stored():
    return renewed({}, NAMES, NOW)


def test_a_new_certificate_is_valid_for_a_caller_whose_clock_is_behind(stored):
    verify(stored, stored, NOW - timedelta(minutes=30))


def test_nothing_changes_until_thirty_days_before_expiry(stored):
    assert renewed(stored, NAMES, after(59)) == stored
    assert changed(stored, renewed(stored, NAMES, after(61))) == {"tls.crt", "tls.key"}


def test_over_ten_years_the_bundle_trusts_every_unexpired_certificate_and_sheds_old_cas(stored):
    issued, sizes, authorities = [], [], set()
    for day in range(0, 3650, 7):
        stored = renewed(stored, NAMES, after(day))
        issued = [each for each in issued if each != stored and Pair(each["tls.crt"], b"").expiry > after(day)]
        issued.append(stored)
        for served in issued:
            verify(served, stored, after(day))
        sizes.append(stored["ca.crt"].count(b"BEGIN"))
        authorities.add(stored["ca.key"])
    assert (len(authorities), max(sizes), sizes[-1]) == (3, 2, 1)


@pytest.mark.parametrize("damage", [b"", b"not PEM"])
@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
def test_a_damaged_entry_is_made_anew_and_what_is_served_stays_trusted(stored, key, damage):
    mended = renewed({**stored, key: damage}, NAMES, NOW, trusted=stored["ca.crt"])
    assert changed(stored, mended) == (set(stored) if key.startswith("ca") else {"tls.crt", "tls.key"})
    verify(mended, mended, NOW)
    verify(stored, mended, NOW)
    assert renewed(mended, NAMES, NOW) == mended


def test_a_certificate_for_another_namespace_is_replaced():
    moved = renewed(renewed({}, ["toporoute.elsewhere.svc"], NOW), NAMES, NOW)
    verify(moved, moved, NOW)


def test_a_foreign_ca_in_the_bundle_of_a_healthy_secret_is_not_adopted(stored):
    assert renewed(stored, NAMES, NOW, trusted=renewed({}, NAMES, NOW)["ca.crt"]) == stored


def test_a_pair_never_prints_its_key(stored):
    assert "PRIVATE" not in repr(Pair(stored["tls.crt"], stored["tls.key"]))


def test_a_local_key_is_private_and_is_kept_on_the_next_start(tmp_path):
    source = DirectoryCertificate(tmp_path / "new")
    source.make_if_missing("127.0.0.1")
    first = source.load()
    source.make_if_missing("127.0.0.1")
    assert source.load() == first
    assert (tmp_path / "new/tls.key").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["ca.crt", "tls.crt", "tls.key"]


def p521_pair():
    key = ec.generate_private_key(ec.SECP521R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, NOW.replace(tzinfo=None), datetime(2100, 1, 1))
    pem = serialization.Encoding.PEM
    return {
        "tls.crt": builder.sign(key, hashes.SHA256()).public_bytes(pem),
        "tls.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"tls.crt": b""}, "tls.crt is not a PEM certificate"),
        ({"tls.key": b"-----BEGIN NONSENSE-----\nAAAA"}, "tls.key is not an unencrypted PEM key"),
        ({"tls.key": renewed({}, NAMES, NOW)["tls.key"]}, "tls.key is not the key of tls.crt"),
        ({"tls.key": None}, "Provide both tls.crt and tls.key"),
        (renewed({}, NAMES, after(-100)), "tls.crt expired on"),
        (p521_pair(), "tls.key is none of"),
    ],
)
def test_an_unusable_pair_is_refused_with_its_fault_and_never_overwritten(tmp_path, stored, files, complaint):
    for name, content in (stored | files).items():
        if content is not None:
            (tmp_path / name).write_bytes(content)
    source = DirectoryCertificate(tmp_path)
    source.make_if_missing("127.0.0.1")
    with pytest.raises(CertificateError, match=complaint):
        source.load()
