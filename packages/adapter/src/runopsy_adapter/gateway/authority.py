"""A certificate authority for one run. Its key stays in our memory, and nothing installs it."""

import contextlib
import os
import ssl
import threading
from pathlib import Path

import certifi
import trustme

TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE", "DENO_CERT", "npm_config_cafile"),
)


def trusted_files() -> list[str]:
    """The system's certificates, and those that the user's variables name."""
    paths = ssl.get_default_verify_paths()
    system = paths.openssl_cafile if os.path.isfile(paths.openssl_cafile) else certifi.where()
    named = [os.environ.get(name, "") for name in TRUST_VARIABLES]
    return list(dict.fromkeys(os.path.realpath(path) for path in (system, *named) if os.path.isfile(path)))


class Authority:
    def __init__(self) -> None:
        self._issuer = trustme.CA(organization_name="runopsy", organization_unit_name="one run")
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def write_bundle(self, path: Path) -> None:
        """Our certificate and all that the user trusts, for a connection that does not come to us."""
        parts = [self._issuer.cert_pem.bytes()]
        for file in trusted_files():
            with contextlib.suppress(OSError):
                parts.append(Path(file).read_bytes())
        path.write_bytes(b"\n".join(parts))

    def context_for(self, host: str) -> ssl.SSLContext:
        with self._lock:
            if host not in self._contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                self._issuer.issue_cert(host).configure_cert(context)
                self._contexts[host] = context
            return self._contexts[host]
