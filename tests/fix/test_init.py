import re
import tomllib

from runopsy_replay.fix.request import Config


def test_init_writes_settings_whose_comments_are_the_defaults(project):
    project.git("init")
    project.write("package.json", "{}")
    assert set(project.json("init")["files"].values()) == {"added"}
    text = (project.folder / "runopsy.toml").read_text()
    uncommented = tomllib.loads(re.sub(r"^# (\w+ = )", r"\1", text, flags=re.M))["fix"]
    assert uncommented == Config(test="npm test").model_dump()
    assert project.git("check-ignore", ".env.runopsy")
    assert (project.folder / ".env.runopsy").stat().st_mode & 0o077 == 0


def test_init_overwrites_nothing(project):
    for name in ("runopsy.toml", "RUNOPSY.md", ".env.runopsy", ".gitignore"):
        project.write(name, "mine")
    expected = {**project.files(), ".gitignore": b"mine\n/.env.runopsy\n"}
    for _ in range(2):
        project.cli("init")
        assert project.files() == expected
