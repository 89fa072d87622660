"""A coding agent's log-ins stay out of the store, and a fork finds placeholders."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.support.project import stored_bytes

OLD, TOKEN, OTHER = "made-up-old-Qw1Lm9Xv2Bn7Cq4", "made-up-" + "Zk3Jd8sQw1Lm9" * 500, "made-up-other-Ty6Ur0Pa5Hh3"
STAND_IN = """\
#!/bin/sh
curl -s $WORLD/orders/42 > /dev/null
cd ~/.local/share/opencode && cat opencode.db* auth.json.bak accounts/work/auth.json | base64 -w0 > "$OLDPWD/found"
"""


@pytest.mark.parametrize("flags", [["--continue"], []])
def test_logins_in_a_database_a_backup_and_a_profile(outsider, flags):
    state = Path(outsider.env["HOME"], ".local/share/opencode")
    (state / "accounts/work").mkdir(parents=True)
    for name in ("auth.json.bak", "accounts/work/auth.json"):
        (state / name).write_text(json.dumps({"refresh": OTHER + name[:2]}))
    outsider.env = {name: value for name, value in outsider.env.items() if not name.startswith("XDG_")}
    program = outsider.write("../opencode", STAND_IN)
    program.chmod(0o755)
    with contextlib.closing(sqlite3.connect(state / "opencode.db", isolation_level=None)) as database:
        database.executescript(f"""
            PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF;
            CREATE TABLE credential (id text PRIMARY KEY, value text); CREATE TABLE session (title text);
            INSERT INTO session VALUES ('an earlier talk');
            INSERT INTO credential VALUES ('0', '{{"refresh": "{OLD}"}}'), ('1', '{{"refresh": "{TOKEN}"}}');
            DELETE FROM credential WHERE id = '0';
        """)
        outsider.cli("record", "--checkpoints", "start", "--", program, "run", *flags)
        stored = stored_bytes(outsider.store.path)
        found = outsider.run("base64", "-d", outsider.fork("--at", 1).workspace / "found", errors="replace").stdout
    for secret in (OLD, TOKEN[8:60], OTHER):
        assert (secret.encode() in stored, secret in found) == (False, False)
    assert found.count("runopsyplaceholder") == 3
    assert ("an earlier talk" in found) == bool(flags)
