"""Files as people save them give the same result, or a message that names the cause."""

import pytest

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_replay.fix.intake import read_report
from runopsy_replay.operations.tool_listing import ListedTool, write_tools
from runopsy_replay.scenarios.definition import load_scenario

READERS = {
    "runopsy.toml": ('[fix]\n\ntest = "café"\n', lambda path: load_settings(path.parent).section("fix")["test"]),
    "scenario.toml": (
        'task = "café"\n\nverify = "false"\nsolution = "true"\n',
        lambda path: load_scenario(path.parent).definition.task,
    ),
    "bug.log": ("\n\x1b[31mcafé\x1b[0m\n", lambda path: read_report(str(path))),
}


@pytest.mark.parametrize("name", READERS)
def test_a_bom_and_crlf_change_nothing_and_another_encoding_is_named(tmp_path, name):
    (text, read), path = READERS[name], tmp_path / name
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read(path) == "café"
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path.write_text(text, encoding=encoding)
        with pytest.raises(RunopsyError, match=f"{name} is not UTF-8"):
            read(path)


def test_an_edit_of_the_settings_keeps_their_line_ends_mode_and_link(tmp_path):
    (shared := tmp_path / "shared.toml").write_bytes(b"# Ours\r\n")
    shared.chmod(0o640)
    (link := tmp_path / "runopsy.toml").symlink_to(shared)
    write_tools([ListedTool("think", "read", "its name", "name", 1)], [], link)
    assert shared.read_bytes() == b'# Ours\r\n\r\n[tools]\r\nthink = "read" # its name\r\n'
    assert link.is_symlink() and shared.stat().st_mode & 0o777 == 0o640
