"""What one program does, given its arguments. `commands` deals with the shell around it."""

import itertools
import re
from collections.abc import Callable

from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.effects.vocabulary import words

DYNAMIC = "\0"
"""Stands for the part of an argument that is only known when the command runs."""

Rule = Callable[[list[str]], str]
"""Arguments to `read`, `write`, `delete` (files only), `external`, `destructive` or `unknown`."""

READERS = words("""
    : [ [[ basename cal cat cd cksum cmp column comm cut df diff dirname du echo egrep exit expand
    expr false fgrep fold free getconf grep groups head hexdump id join jq locale ls lscpu lsof
    md5sum nl nproc od paste pgrep popd printenv ps pushd pwd readlink realpath rev seq sha1sum
    sha256sum sha512sum sleep stat strings tac tail test tr true type uname unexpand uptime wait wc
    whereis which who whoami zcat zgrep
""")
"""No argument makes these change anything."""

_BY_PROGRAM = {
    "write": "touch mkdir cp mv ln chmod chown patch tar zip unzip gzip gunzip truncate install mktemp apply_patch",
    "delete": "rm rmdir unlink shred",
    "external": "ssh scp sftp rsync nc ncat netcat socat telnet ftp mail mailx sendmail mutt psql mysql mongo "
    "mongosh redis-cli kubectl helm docker podman terraform tofu pulumi aws gcloud az gsutil gh glab heroku "
    "vercel fly flyctl twine http https stripe systemctl service crontab apt apt-get dnf yum brew",
    "destructive": "kill killall pkill shutdown reboot halt mkfs",
}
_FIXED = {program: effect for effect, programs in _BY_PROGRAM.items() for program in programs.split()}


def has_flag(args: list[str], short: str = "", *long: str) -> bool:
    """Whether any of the flags is given, alone, in a cluster, or (GNU style) abbreviated."""
    for arg in args:
        name = arg.partition("=")[0]
        if arg.startswith("--"):
            if len(name) > 2 and any(flag.startswith(name) for flag in long):
                return True
        elif arg.startswith("-") and any(letter in arg[1:] for letter in short):
            return True
    return False


def operands(args: list[str]) -> list[str]:
    return [arg for arg in args if not arg.startswith("-") or arg == "-"]


def _reads_unless(effect: str, short: str = "", *long: str) -> Rule:
    return lambda args: effect if has_flag(args, short, *long) else "read"


_ADDRESS = r"(?:\d+(?:~\d+)?|\$|/(?:[^/\\]|\\.)*/I?)"
_PRINTING_SED = re.compile(
    rf"(?>(?:\s*+(?:{_ADDRESS}(?:,(?:{_ADDRESS}|\+\d+))?)?\s*+!?\s*+"
    r"(?:[pdqnNlgGhHxP={}]|s([/|#,:@])(?>(?:(?!\1)[^\\]|\\.)*)\1(?>(?:(?!\1)[^\\]|\\.)*)\1[gpiI\d]*+)\s*+;?)*)"
)


def _sed(args: list[str]) -> str:
    if has_flag(args, "iI", "--in-place"):
        return "write"
    if any(arg.startswith("-") and not re.fullmatch(r"-[nErsuz]*e?|--quiet|--silent", arg) for arg in args):
        return "unknown"
    scripts = [script for flag, script in itertools.pairwise(args) if re.fullmatch(r"-\w*e", flag)]
    # Its `w` and `e` commands write and run, so only scripts made of printing commands pass.
    return "read" if all(map(_PRINTING_SED.fullmatch, scripts or operands(args)[:1])) else "unknown"


def _awk(args: list[str]) -> str:
    flags = [arg for arg in args if arg.startswith("-") and not arg.startswith(("-F", "-v"))]
    acting = any(
        re.search(r"system|getline|@|(?<!\|)\|(?!\|)|print[^;}]*>|\".*>", arg, re.DOTALL) for arg in operands(args)
    )
    return "unknown" if flags or acting else "read"


def _find(args: list[str]) -> str:
    return (
        "delete" if "-delete" in args else "write" if {"-fprint", "-fprint0", "-fprintf", "-fls"} & {*args} else "read"
    )


def _curl(args: list[str]) -> str:
    effect, rest = "read", iter(args)
    for arg in rest:
        if match := re.fullmatch(r"(?:-[sSLfikv]*X|--request=?)(.*)", arg):
            method = (match[1] or next(rest, "")).upper()
            if method not in ("GET", "HEAD"):
                return "destructive" if method == "DELETE" else "external"
        elif re.fullmatch(r"-[sSLfikv]*[HAmuex]|--(header|user-agent|max-time|user|connect-timeout|retry|url)", arg):
            next(rest, "")
        elif re.fullmatch(r"-[sSLfikv]*w|--write-out", arg):
            effect = "write" if "%output" in next(rest, "") else effect
        elif re.fullmatch(r"-[sSLfikv]*o|--output", arg):
            effect = effect if next(rest, "") in ("/dev/null", "-") else "write"
        elif re.fullmatch(r"-[sSLfikv]*O|--remote-name", arg):
            effect = "write"
        elif not re.fullmatch(
            r"-[sSLfiIkvN46]+|--(silent|show-error|location|fail|include|head|insecure|verbose|compressed)"
            r"|https?://.*|(?!(smtp|ftp|imap|pop|dict|ldap)\d?\.)\w[\w.-]*(:\d+)?(/(?!/).*)?",
            arg,
        ):
            return "external"
    return effect


def _wget(args: list[str]) -> str:
    return "external" if has_flag(args, "e", "--post-data", "--post-file", "--method", "--execute") else "write"


_GIT_READS = words("""
    status log diff show blame ls-files ls-tree rev-parse rev-list describe shortlog cat-file grep
    merge-base name-rev show-ref for-each-ref check-ignore count-objects diff-tree version
""")
_GIT_WRITES = words("""
    add commit checkout switch restore merge rebase cherry-pick revert init mv apply am reset stash
    tag branch config remote worktree bisect notes update-index format-patch reflog
""")
_GIT_LISTING = re.compile(r"-[arvl]+|--(list|all|remotes|verbose|show-current|no-color|sort=.*|format=.*)")


def _git(args: list[str]) -> str:
    configured = False
    while args and args[0].startswith("-") and args[0] != "--version":
        configured = configured or args[0] not in ("-C", "--no-pager", "-P")
        args = args[2 if args[0] in ("-C", "-c", "--git-dir", "--work-tree") else 1 :]
    effect = _git_command(args[0], args[1:]) if args and args[0] != "--version" else "read"
    return "unknown" if configured and effect in ("read", "write") else effect


def _git_command(command: str, args: list[str]) -> str:
    if command == "push":
        forced = has_flag(args, "fd", "--force", "--delete", "--force-with-lease", "--mirror", "--prune")
        return "destructive" if forced else "external"
    if command in ("send-email", "send-pack", "svn", "p4"):
        return "external"
    if _git_deletes(command, args):
        return "delete"
    if command in _GIT_READS:
        acting = has_flag(args, "O" if command == "grep" else "", "--output", "--ext-diff", "--open-files-in-pager")
        return "unknown" if acting else "read"
    if _git_only_lists(command, args):
        return "read"
    return "write" if command in _GIT_WRITES else "unknown"


def _git_deletes(command: str, args: list[str]) -> bool:
    if command in ("branch", "tag"):
        return has_flag(args, "dD", "--delete")
    return command in ("rm", "clean") or (command == "reset" and "--hard" in args)


def _git_only_lists(command: str, args: list[str]) -> bool:
    listing = {
        "branch": all(map(_GIT_LISTING.fullmatch, args)),
        "tag": args in ([], ["-l"], ["--list"]),
        "remote": args in ([], ["-v"]) or args[0] == "get-url",
        "stash": args == ["list"],
        "worktree": args == ["list"],
        "reflog": not args,
        "config": args[:1] in (["--get"], ["--list"], ["-l"]) and not has_flag(args[1:], "e", "--edit"),
    }
    return listing.get(command, False)


def _package_manager(args: list[str]) -> str:
    command = operands(args)[:1]
    if command in (["publish"], ["unpublish"], ["deploy"], ["upload"]):
        return "external"
    return "read" if args in (["--version"], ["list"], ["freeze"], ["ls"]) else "unknown"


def _interpreter(args: list[str]) -> str:
    return "read" if args in (["--version"], ["-V"]) else "unknown"


def _one_operand(args: list[str]) -> str:
    """Their second operand is an output file."""
    return "read" if len(operands(args)) <= 1 and not any("*" in arg for arg in args) else "write"


RULES: dict[str, Rule] = {
    "sed": _sed,
    "awk": _awk,
    "gawk": _awk,
    "find": _find,
    "curl": _curl,
    "wget": _wget,
    "git": _git,
    "sort": _reads_unless("write", "o", "--output", "--compress-program"),
    "tree": _reads_unless("write", "oR"),
    "base64": _reads_unless("write", "o", "--output"),
    "file": _reads_unless("write", "C", "--compile"),
    "rg": _reads_unless("unknown", "", "--pre", "--hostname-bin"),
    "fd": _reads_unless("unknown", "xX", "--exec", "--exec-batch"),
    "yq": _reads_unless("write", "is", "--inplace", "--split-exp"),
    "printf": lambda args: "unknown" if args[:1] and args[0].startswith("-v") else "read",
    "set": lambda args: "read" if all(re.fullmatch(r"[-+][euxo]+|pipefail", arg) for arg in args) else "unknown",
    "read": lambda args: "read" if all(re.fullmatch(r"-r|[a-z_]+", arg) for arg in args) else "unknown",
    "date": lambda args: "read" if all(re.fullmatch(r"\+.*|-[uR]|-I.*|--utc", arg) for arg in args) else "unknown",
    "hostname": lambda args: "unknown" if args else "read",
    "tee": lambda args: "write" if {*operands(args)} - {"/dev/null", "/dev/stderr"} else "read",
    "dd": lambda args: "write",
    "uniq": _one_operand,
    "xxd": _one_operand,
    **dict.fromkeys(("pip", "pip3", "npm", "pnpm", "yarn", "cargo", "poetry", "uv", "mvn"), _package_manager),
    **dict.fromkeys(("python", "python3", "node", "ruby", "java", "rustc", "gcc"), _interpreter),
}

_MEANINGS = {
    "read": "only reads",
    "write": "changes files",
    "delete": "deletes files",
    "external": "reaches outside the workspace",
    "destructive": "removes something outside the workspace",
    "unknown": "is not known to be harmless",
}


def verdict_for(effect: str, part: str) -> Verdict:
    reason = f"`{part}` {_MEANINGS[effect]}"
    confinable = effect not in ("external", "destructive")
    return Verdict("destructive" if effect == "delete" else effect, reason, "command", confinable)


def classify_program(program: str, args: list[str]) -> Verdict:
    if program in READERS:
        return verdict_for("read", program)
    effect = RULES[program](args) if program in RULES else _FIXED.get(program, "unknown")
    if effect == "read" and program != "printf" and any(arg.startswith((DYNAMIC, "-" + DYNAMIC)) for arg in args):
        effect = "unknown"  # It might expand to a flag that writes.
    telling = [arg for arg in args[:2] if re.fullmatch(r"-?-?[A-Za-z][\w-]{0,19}", arg)][:1] if program in RULES else []
    return verdict_for(effect, " ".join([program, *telling]))
