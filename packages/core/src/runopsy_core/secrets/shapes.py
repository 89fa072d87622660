"""Secrets that are known by their own form, or by the fixed text around them."""

from collections.abc import Iterator

from runopsy_core.secrets import catalogue
from runopsy_core.secrets.names import FIELDS, is_random, pattern

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_NEW = r"(?!\[REDACTED|%5BREDACTED)"
_WORD = r"""([^\s"'\\$<{%\[(*-][^\s"'\\]{3,})"""
_SAME_COMMAND = r"[^\n|;&]{0,300}?"

# Each rule: lower-case markers, one of which any match holds, and a pattern whose group is the secret.
_KEY_SHAPES: tuple[tuple[tuple[str, ...], str], ...] = (
    (("sk-",), _START + r"(sk-(?:(?:proj|ant|live|test|or)-[\w-]{10,}|(?=[a-z-]*[A-Z0-9])[\w-]{20,}|[a-z]{20,}))"),
    (("k_live_", "k_test_", "whsec_"), _START + r"((?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{10,})"),
    (("akia", "asia"), _START + r"(A[KS]IA[A-Z0-9]{16})"),
    (("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"), r"((?:gh[posur]|github_pat)_\w{20,})"),
    (("glpat-", "xox", "pypi-"), r"((?:glpat|xox[abeprs])-[\w-]{10,}|pypi-Ag[\w-]{40,})"),
    (("hf_", "gsk_", "npm_", "xai-"), _START + r"((?:hf_|gsk_|npm_|xai-)[A-Za-z0-9]{30,})"),
    (("aiza", "ya29.", "sg."), _START + r"(AIza[\w-]{30,}|ya29\.[\w-]{20,}|SG\.[\w-]{16,}\.[\w-]{16,})"),
    (("eyj",), _START + r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
    (("age-secret-key-",), r"(AGE-SECRET-KEY-1[A-Z0-9]{50,})"),
    (("private key-",), r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\:,]*(?:-----END [A-Z ]*KEY-----)?)"),
    (("://",), rf"://[^\s/:@\"']*:{_NEW}([^\s/@\"'{{$%][^\s/@\"']*)@"),
    (("@",), r"://(?=[a-zA-Z]*\d)([a-zA-Z0-9]{16,})@"),
    (("@tcp(",), rf"\w:{_NEW}([^\s:@\"'{{$%]+)@tcp\("),
    (("bearer ",), r"Bearer (?=[a-z]*[^a-z\s.,])([\w.~+/=-]{12,})"),
    (("hooks.slack",), r"hooks\.slack\.com/services/([\w/]{20,})"),
)
# These go by the words around a value. Source files are full of such words, so files skip them.
_CONTEXTS: tuple[tuple[tuple[str, ...], str], ...] = (
    (("cookie: ",), rf"(?i)cookie: [\w.-]+={_NEW}(?=[a-z]*\d)([^\s\"'\\;]{{12,}}(?:; [\w.-]+=[^\s\"'\\;]+)*)"),
    (("curl ",), rf"""curl{_SAME_COMMAND} (?:-[a-zA-Z]*u ?|--(?:proxy-)?user[ =])\\?["']?[^\s:"']*:{_WORD}"""),
    (("mysql", "mariadb"), rf"""(?:mysql|mariadb)\w{{0,12}} (?:{_SAME_COMMAND} )?-p["']?{_WORD}"""),
    (("sshpass", " login "), rf"""(?:sshpass|(?:docker|podman|az|oc) login{_SAME_COMMAND}) -p ?["']?{_WORD}"""),
    (
        ("-stdin", "--with-token", "sudo -"),
        rf"""(?:echo|printf)(?: -n| ["']?%s(?:\\n)?["']?)? ["']?{_WORD}["']? ?\|{_SAME_COMMAND}"""
        r"(?:--(?:password|token)-stdin|--with-token|sudo -[a-z]*S)",
    ),
    (("redis-cli",), rf"""redis-cli{_SAME_COMMAND} -a ["']?{_WORD}"""),
    (("auth=(", "auth("), rf"""[Aa]uth=?\(["'][^"'\n]{{1,100}}["'], ?["'](?=[a-zA-Z_-]*\d){_WORD}["']\)"""),
    (("identified ",), rf"(?i)identified (?:with \w+ )?by '{_WORD}'"),
    (("authorization:",), rf"(?i)authorization: (?:basic|token|bearer) {_NEW}([^\s\"'\\$]{{8,}})"),
    (
        ("key=", "token=", "secret=", "pass", "sig"),
        rf"(?i)[?&](?:[\w-]*(?:{FIELDS}|signature)|token|sig|key(?==[\w-]{{16}}))={_NEW}([^&#\s\"'\\]+)",
    ),
    (
        ('key"', 'token"', "secret", "pass", "key\\", "token\\"),
        rf'(?i)(?:{FIELDS})\\?": ?\\?"{_NEW}([^"\\]{{4,}})\\?"',
    ),
)
MARKERS = tuple(marker for markers, _ in _KEY_SHAPES + _CONTEXTS for marker in markers)

_KEY_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_AS_RUNS = bytes(ord("x" if byte in _KEY_BYTES else " ") for byte in range(256))
SHORTEST_KEY_BYTES = 24
_SHORTEST_KEY = b"x" * SHORTEST_KEY_BYTES
_LONGEST_KEY = 1100
_ID_PREFIXES = ("call_", "toolu_", "chatcmpl-", "msg_", "resp_", "req_", "fc_", "rs_")
_WINDOW = 1 << 20
"""A long text is looked at in parts, so that it is not copied whole."""
_KEY_MARGIN = 40
"""Some formats have short parts before or after their long one."""


def may_hold_a_key(data: bytes) -> bool:
    # `find`, because `in` first tries to read its bytes as a number, which takes longer than the search.
    return len(data) > _WINDOW or data.translate(_AS_RUNS).find(_SHORTEST_KEY) >= 0


def find(text: str, markers_held: set[str], *, in_file: bool) -> Iterator[tuple[int, int]]:
    for markers, rule in (_KEY_SHAPES if in_file else _KEY_SHAPES + _CONTEXTS) if markers_held else ():
        if not markers_held.isdisjoint(markers):
            yield from (match.span(1) for match in pattern(rule).finditer(text))
    if len(text) >= SHORTEST_KEY_BYTES:
        for offset in range(0, len(text), _WINDOW):
            for start, end in _catalogued(text[offset : offset + _WINDOW + _LONGEST_KEY]):
                if start < _WINDOW + _KEY_MARGIN:
                    yield offset + start, offset + end


def _catalogued(text: str) -> Iterator[tuple[int, int]]:
    """The library's formats are only tried around long runs of a key's letters, which are quick to find."""
    runs = text.encode("ascii", "replace").translate(_AS_RUNS) + b" "
    end = 0
    while (start := runs.find(_SHORTEST_KEY, end)) >= 0:
        end = runs.index(b" ", start)
        is_encoded_data = text[start - 1 : start] == "+" or text[end : end + 1] == "+"
        if (
            end - start > _LONGEST_KEY
            or is_encoded_data
            or _is_an_id(text[start:end])
            or not is_random(text[start:end])
        ):
            continue
        for match in catalogue.key_formats().finditer(text, max(0, start - _KEY_MARGIN), end + _KEY_MARGIN):
            # A format may take in the signs on either side.
            first = match.end() - len(match[0].lstrip(' \t\r\n=:"'))
            last = match.start() + len(match[0].rstrip(' \t\r\n"'))
            stands_alone = not text[first - 1 : first].isalnum() or text.endswith(("bot", "\\n"), 0, first)
            if first < end and last > start and stands_alone and not text[last : last + 1].isalnum():
                yield first, last


def _is_an_id(run: str) -> bool:
    """Digests, UUIDs and providers' ids are in nearly every call, and need not wait for the library's rules."""
    return not run.strip("0123456789abcdef-") or run.startswith(_ID_PREFIXES)
