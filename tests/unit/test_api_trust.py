"""Which API servers are trusted: those that kubectl would trust."""

import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from webhook.cluster.api import Api, ApiError


def issue(path, issuer=None, days=1):
    """With no key identifiers and no key usage, as on older GKE and EKS clusters. The file also holds the key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    issuer_name, issuer_key = issuer or (name, key)
    span = (now - datetime.timedelta(days=2), now + datetime.timedelta(days=days))
    role = x509.SubjectAlternativeName([x509.DNSName("kubernetes")]) if issuer else x509.BasicConstraints(True, None)
    builder = x509.CertificateBuilder(issuer_name, name, key.public_key(), x509.random_serial_number(), *span)
    certificate = builder.add_extension(role, critical=not issuer).sign(issuer_key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return name, key


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"client": self.connection.getpeercert()["subject"][0][0][1]}).encode())


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize(
    ("settings", "days", "refusal"),
    [
        pytest.param({"certificate-authority": "ca"}, 1, None, id="an old cluster's CA"),
        pytest.param({"certificate-authority": "other"}, 1, "self-signed certificate in", id="another CA"),
        pytest.param({"certificate-authority": "ca"}, -1, "has expired", id="expired"),
        pytest.param({"certificate-authority": "ca", "tls-server-name": "x"}, 1, "Hostname mismatch", id="other host"),
        pytest.param({}, 1, None, id="the system's CAs"),
        pytest.param({"insecure-skip-tls-verify": True}, -1, None, id="told not to check"),
    ],
)
def test_a_server_needs_a_valid_chain_and_name_but_no_key_identifiers(tmp_path, monkeypatch, settings, days, refusal):
    authority = issue(tmp_path / "ca")
    issue(tmp_path / "other")
    issue(tmp_path / "server", authority, days)
    issue(tmp_path / "user", authority)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server")
    serving.load_verify_locations(tmp_path / "ca")
    serving.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = serving.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        cluster = {"server": f"https://127.0.0.1:{server.server_port}", "tls-server-name": "kubernetes"} | settings
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"client-certificate": "user", "client-key": "user"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        api = Api(str(tmp_path / "config"))
        issue(tmp_path / "renewed", authority)
        (tmp_path / "renewed").replace(tmp_path / "user")  # Each new connection reads the file.
        if refusal:
            with pytest.raises(ApiError, match=refusal):
                api.call("GET", "/")
        else:
            assert api.call("GET", "/") == {"client": "renewed"}
