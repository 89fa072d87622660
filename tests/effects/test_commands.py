import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runopsy_replay as rr
from runopsy_replay.effects.shell_state import lasting_part
from tests.support.programs import shared_file

EXPECTED = {
    "read": [
        "ls -la",
        "sed -n 1p f",
        "sed -n '/a/,/b/p;s/x/y/g' f",
        "cd sub && git show --stat 2>&1 | head -5",
        "grep 'a && b' f",
        "git status",
        "git -C x branch -a",
        "cat <<EOF\nplain\nEOF",
        "cat <<'EOF'\n$(rm x)\nEOF",
        'echo "$(pwd)" 2>/dev/null',
        "env LANG=C timeout 5 sudo ls",
        "find . -name '*.py' -exec grep -l x {} +",
        "find . | xargs -n 1 wc -l",
        "bash -c 'ls | wc -l'",
        "curl -sSL -H 'A: b' https://example.com",
        'for f in *.py; do cat "$f"; done',
        "awk '{print $1}' f | sort | uniq -c",
        "[ -f x ] && echo yes",
    ],
    "write": [
        *(f"sed {flag} s/a/b/ f" for flag in ("-i", "-i.bak", "-ni", "--in-place", "--in-pl")),
        "sort -o out f",
        "sort -uo out f",
        "uniq in out",
        "ls > out",
        "ls &>> out",
        "ls >& out",
        "cat <<EOF > f\nx\nEOF",
        "cat <<EOF && touch x\ny\nEOF",
        "ls | tee out",
        "git commit -m x",
        "git branch new",
        "curl -o f https://example.com",
    ],
    "external": [
        "curl -d x example.com",
        "curl -XPOST example.com",
        "git push",
        "sudo env ssh host",
        "echo x >/dev/tcp/h/1",
    ],
    "destructive": [
        "rm -rf x",
        "find . -delete",
        "git branch -D x",
        "ls | xargs rm",
        "bash -lc 'rm x'",
        "find -exec rm {} ';'",
    ],
    "unknown": [
        *("", "ls (", "echo 'open", "cat x && ./charge", "pytest", "./ls", "$PROGRAM", "sed $FLAG f", "sed 'w out' f"),
        *(
            "sed s/a/b/e f",
            "awk 'BEGIN{system(\"x\")}'",
            "PAGER=x git log",
            "git -c core.pager=x log",
            "ls | xargs sed",
        ),
        *("ls() { :; }; ls", "cat <<EOF\n`./x`\nEOF", "cat x | sh", "sed >/dev/null -i p f", "git diff --output=x"),
        *('bash -c "ls $X"', "rg --pre x y", "sort {-o,x}", "env -S 'x'", "echo ${x:-`./x`}"),
    ],
}


@pytest.mark.parametrize(
    ("command", "effect"), [(c, effect) for effect, commands in EXPECTED.items() for c in commands]
)
def test_commands(command, effect):
    assert rr.classify_command(command).effect == effect


JOINS = [
    *(f"{{0}}{operator}{{1}}" for operator in (" && ", " || ", "; ", " | ", " |& ", " & ", "\n")),
    *("{0} $({1})", '{0} "$({1})"', "{0} `{1}`", "{0} <({1})", "{0} >({1})", "x=$({1}) {0}", "{0} <<< $({1})"),
    *("{1} && {0}", "({0}); {{ {1}; }}", "if {0}; then {1}; fi", "{0} <<END\n$({1})\nEND", "{0} ${{x:-$({1})}}"),
]
NOT_READS = ["touch marker", "rm x", "./charge", "git push", "curl -d x example.com", "sed -i p f"]


@settings(max_examples=1500)
@given(
    st.sampled_from(EXPECTED["read"]) | st.text("ls c#'\"\\\n<E$(;=", max_size=8),
    st.sampled_from(NOT_READS),
    st.sampled_from(JOINS),
)
def test_joining_anything_to_a_non_read_never_gives_a_read(first, second, join):
    # Unbalanced text can turn the second command into a quoted string, and then there is no second command.
    whole = first in EXPECTED["read"] or (
        rr.classify_command(first).effect == "read" and not first.endswith("\\") and "#" not in first
    )
    assert rr.classify_command(join.format(first, second)).effect != "read" or not whole


def test_a_rule_covers_its_own_part_only_and_the_reason_names_the_culprit():
    rules = {"make status": "read"}
    assert rr.classify_command("make status -s", rules).effect == "read"
    assert rr.classify_command("make statusx", rules).effect == "unknown"
    for join in JOINS:
        assert rr.classify_command(join.format("make status", "touch marker"), rules).effect != "read"
    assert "git push" in rr.classify_command("ls && rm x && git push | cat").reason


def test_huge_and_deep_commands_are_answered():
    for command in ("ls;" * 400_000, "$(" * 5000 + "rm x" + ")" * 5000, "env " * 5000 + "ls"):
        assert rr.classify_command(command).effect != "read"


def test_real_agents_commands():
    commands = [json.loads(line)["command"] for line in shared_file("data/commands.jsonl").read_text().splitlines()]
    shares = Counter(rr.classify_command(command).effect for command in commands)
    print(len(commands), {effect: f"{count / len(commands):.1%}" for effect, count in shares.items()})
    assert shares["read"] > len(commands) / 4
    for command in commands:
        for join in JOINS:
            assert rr.classify_command(join.format(command, "touch marker")).effect != "read", (command, join)


@pytest.mark.parametrize(
    ("command", "quick"),
    [
        ("CI=1 pytest . | tail -3", "true"),
        ("(cd sub && make); echo $(cd /; pwd)", "true"),
        ("cd 'a b' && make", "cd 'a b' && true"),
        ("cd sub && make | grep Error", None),
        ("make && cd sub", None),
        ("cd $PLACE && make", None),
        ("A=1; make", None),
        (". env.sh && make", None),
        ("if make; then export A=1; fi", None),
        ("make '", None),
    ],
)
def test_what_a_command_leaves_in_its_shell(command, quick):
    assert lasting_part(command, failed=False) == quick
