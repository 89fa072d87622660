"""A certificate authority for one run, and the authorities that the user trusts. Nothing installs ours."""

import contextlib
import datetime
import ipaddress
import os
import re
import ssl
import tempfile
import threading
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE", "DENO_CERT", "npm_config_cafile"),
)
BUNDLE_NAME = ".runopsy-certificates.pem"
WGET_SETTINGS = ".wgetrc"
"""Added to the bundle's path. A wget that is built with GnuTLS heeds none of the variables."""
_SETTINGS_FILES = (
    *("~/.gitconfig", "~/.config/git/config", "/etc/gitconfig", ".git/config", "~/.npmrc", ".npmrc", "~/.curlrc"),
    *("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "~/.aws/config", "~/.cargo/config.toml"),
    *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "/opt/homebrew/etc/npmrc", "/etc/wgetrc"),
)
_TRUST_SETTING = re.compile(
    r"""(?im)^[ \t-]*(?:(?:ssl)?cainfo|cafile|cacert|cert|ca_bundle|ca[-_]?certificate)[ \t=]+["']?([^"'\r\n]+)"""
)


def _text_of(path: str) -> str:
    try:
        return Path(os.path.expanduser(path)).read_text(errors="replace")
    except OSError:
        return ""


def _wget_settings() -> str:
    return _text_of(os.environ.get("WGETRC", "~/.wgetrc"))


def trusted_files() -> list[str]:
    """The system's certificates, and those in the variables and settings that our own variables overrule."""
    paths = ssl.get_default_verify_paths()
    system = paths.openssl_cafile if os.path.isfile(paths.openssl_cafile) else certifi.where()
    named = [os.environ.get(name, "") for name in TRUST_VARIABLES]
    settings = "\n".join([*map(_text_of, _SETTINGS_FILES), _wget_settings()])
    named += [os.path.expanduser(path.strip()) for path in _TRUST_SETTING.findall(settings)]
    return list(dict.fromkeys(os.path.realpath(path) for path in (system, *named) if os.path.isfile(path)))


def _subject_names(host: str) -> list[x509.GeneralName]:
    try:
        # Through a proxy, npm checks an address's certificate against the name `localhost`.
        return [x509.IPAddress(ipaddress.ip_address(host)), x509.DNSName("localhost")]
    except ValueError:
        return [x509.DNSName(host.rstrip(".").encode("idna").decode())]


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


class Authority:
    def __init__(self) -> None:
        self._key, self._server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _named(f"runopsy, one run ({os.urandom(4).hex()})")
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def _certificate(self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType) -> bytes:
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, name, key.public_key(), x509.random_serial_number(), now - day, now + 365 * day
        ).add_extension(x509.BasicConstraints(ca=key is self._key, path_length=None), critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def write_bundle(self, path: Path, seen_at: str | None = None) -> None:
        """Our certificate, and all that the user trusts. A fork knows it as `seen_at`, and gets no password."""
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        parts = [self._certificate(self._name, self._key, signs_certificates)]
        for file in trusted_files():
            with contextlib.suppress(OSError):
                parts.append(Path(file).read_bytes())
        path.write_bytes(b"\n".join(parts))
        settings = re.sub(r"(?im)^.*(pass|header).*", "", _wget_settings()) if seen_at else _wget_settings()
        Path(f"{path}{WGET_SETTINGS}").write_text(f"{settings}\nca_certificate = {seen_at or path}\n")

    def context_for(self, host: str) -> ssl.SSLContext:
        with self._lock:
            if host not in self._contexts:
                names = x509.SubjectAlternativeName(_subject_names(host))
                serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` loads a key only from a file.
                    file.write(self._server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                    file.write(self._certificate(_named("runopsy gateway"), self._server_key, names, serves))
                    context.load_cert_chain(file.name)
                self._contexts[host] = context
            return self._contexts[host]
