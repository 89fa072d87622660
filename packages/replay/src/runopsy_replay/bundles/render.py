"""Bundles as text: what one will run, how it went, and the test that stands for it."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_core.values.trees import plain, preview
from runopsy_replay.bundles import checkout, contents, environment, rerunning
from runopsy_replay.bundles.bundle import ROOT, Bundle
from runopsy_replay.bundles.signature import describe
from runopsy_replay.text.amounts import counted
from runopsy_replay.text.terminal import bullet, clean, table

if TYPE_CHECKING:
    from runopsy_replay.bundles.packing import Packed
    from runopsy_replay.bundles.reproducing import Reproduction
    from runopsy_replay.bundles.shrinking import Shrunk

_MOST_UNHOOKED = 8
_ISOLATIONS = {
    "sandbox": "sandbox: no network, and your files are read-only",
    "guard": "guard: Python's own connections and writes are refused",
}
_LIVE_ISOLATIONS = {
    "sandbox": "sandbox: only the live calls reach the network, and your files are read-only",
    "guard": "guard: Python's other connections, and its writes, are refused",
}
_LIVE = [
    ("Live", "model requests and reads that the bundle cannot answer, except inside a confined tool"),
    ("Not live", "outside effects: a new one is given the nearest recorded result"),
]
_SETTINGS_DIFFER = (
    "The code is as recorded, so look at the settings: give this command the environment variables that the "
    "program had, or carry them with `pack --env NAME` or `rr.Capture(settings=[...])`."
)


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)


def program(bundle: Bundle) -> str:
    """A command is never cut short: what is hidden could be what matters."""
    entry = bundle.run.entry
    if not entry:
        return "nothing: the bundle holds no program"
    if entry["kind"] == "command":
        return shlex.join(str(word).replace(ROOT, ".") for word in plain(entry["argv"]))
    file, kwargs = (entry["file"] or "").removeprefix(f"{ROOT}/"), entry["kwargs"]
    if "protocol" in entry:
        return f"{kwargs.get('method')} {kwargs.get('path')} to {entry['target']} in {file}"
    given = [preview(item, 200) for item in entry["args"]] + [f"{k}={preview(v, 200)}" for k, v in kwargs.items()]
    return f"{entry['target'].removeprefix('__main__:')}({', '.join(given)}) in {file}"


def _contents(bundle: Bundle) -> str:
    rows = sum(len(part["rows"]) for part in bundle.tables)
    sizes = {"mock": len(bundle.run.calls), "row": rows, "file": len(bundle.named_files())}
    return ", ".join(counted(number, noun) for noun, number in sizes.items())


def _line(bundle: Bundle) -> list[tuple[str, str]]:
    error = bundle.run.ending.get("error")
    return [("Raised at", str(error["line"]))] if isinstance(error, dict) and "line" in error else []


def _unhooked(bundle: Bundle) -> list[str]:
    missed = bundle.manifest["unhooked"]
    lines = ["The bundle is not complete, so it can show the failure but never its absence."]
    lines = lines * (not bundle.manifest["complete"]) + [f"Not captured: {why}." for why in missed[:_MOST_UNHOOKED]]
    return lines + [f"And {len(missed) - _MOST_UNHOOKED} more: see manifest.json."] * (len(missed) > _MOST_UNHOOKED)


def warnings(bundle: Bundle, home: Path, isolation: str) -> list[str]:
    found = checkout.differences(bundle, home) + _unhooked(bundle)
    if (checked := bundle.manifest.get("self_check")) and (changed := checked["changed_by"]):
        found.append(f"When it was packed, redaction changed the outcome: {_some(list(map(str, changed)))}.")
    workspace = home / (bundle.run.header.get("workspace") or ROOT).removeprefix(ROOT).lstrip("/")
    paths = {path for point in bundle.run.checkpoints for path, entry in point["files"].items() if entry}
    if foreign := sorted(p for p in paths if p.endswith((".py", ".pyc", ".so")) and not os.path.lexists(workspace / p)):
        found.append(f"The bundle brings code that this checkout lacks, which may be imported: {_some(foreign)}.")
    if isolation != "sandbox":
        found.append("Without the sandbox, C extensions and hostile code are not held: run only a bundle you trust.")
    return found


def render_intent(
    bundle: Bundle,
    home: Path,
    isolation: str,
    warned: list[str] | None = None,
    more: Sequence[tuple[str, str]] = (),
    *,
    live_model: bool = False,
) -> str:
    entry, manifest = bundle.run.entry, bundle.manifest
    rows = [
        ("Failure", describe(manifest["signature"])),
        *_line(bundle),
        ("Will run", program(bundle)),
        ("In", (entry["cwd"] if entry else ROOT).replace(ROOT, str(home), 1)),
        ("With", _contents(bundle)),
    ]
    if variables := environment.variables_of(bundle):
        rows.append(("Setting", shlex.join(f"{name}={text}" for name, text in variables.items())))
    if tools := rerunning.opened(bundle, isolation)[1]:
        rows.append(("Tools run again", f"{_some(tools)} (their recorded calls are mocked)"))
    rows += more
    if live_model:
        rows += _LIVE
    rows.append(("Isolation", (_LIVE_ISOLATIONS if live_model else _ISOLATIONS)[isolation]))
    warned = warnings(bundle, home, isolation) if warned is None else warned
    # Not wrapped, so that the command in a warning can be copied.
    return "\n".join([*table(rows), *["Warnings"] * bool(warned), *(f"  ! {clean(line)}" for line in warned)])


def render_reproduction(result: "Reproduction", mocked: list[str], edited: list[str], *, same_code: bool) -> str:
    """`mocked` names the tools, and `edited` the files, in which a fix may have gone unseen."""
    notes = []
    if result.divergence and (step := result.divergence["step"]):
        notes.append(f"It left the recording at step {step}: {result.divergence['reason']}")
    notes += caveats(result, same_code=same_code)
    if result.verdict == "reproduced" and mocked:
        notes.append(f"Mocked: {_some(mocked)}. If the fix is inside one, add --rerun TOOL.")
    if result.verdict != "passed" and edited:
        flag = shlex.quote(f"{edited[0]}={edited[0]}")
        notes.append(f"The program got the bundle's {_some(edited)}, not yours. If the fix is there, add --file {flag}")
    if same_code and (result.verdict == "different" or (result.verdict == "incomplete" and result.unrecorded)):
        notes.append(_SETTINGS_DIFFER)
    elif result.verdict == "incomplete" and result.unrecorded and not result.needs_model:
        notes.append("If the fix is meant to make that call, give its result with --stub TOOL=JSON.")
    return "\n".join([clean(f"{result.verdict}: {result.reason}"), *(bullet("-", note) for note in notes)])


def caveats(result: "Reproduction", *, same_code: bool) -> list[str]:
    """What a verdict rests on, besides the bundle and today's code."""
    found = []
    if result.replaced and not same_code:
        found.append(
            f"{_some(result.replaced)} returned something else, but the model was given the recorded result. "
            "To give it today's, add --rerun TOOL."
        )
    if result.live_reads:
        found.append(f"Read live, from a world that may have changed since the failure: {_some(result.live_reads)}.")
    if result.stubbed:
        found.append(
            f"Not performed, and given the nearest recorded result: {_some(result.stubbed)}. "
            "To give another, add --stub TOOL=JSON."
        )
    return found


def redaction_warning(fields: list[str]) -> str:
    keeps = " ".join(f"--keep {shlex.quote(field)}" for field in fields)
    return f"redaction changed the outcome: {', '.join(fields)}. To send that as it is, pack again with {keeps}"


def render_contents(packed: "Packed") -> str:
    found = contents.parts(packed.bundle, packed.pruned)
    rows = [(it["kind"], f"{it['count']:,}", f"{it['bytes']:,} bytes", it["detail"]) for it in found]
    lines = ["The bundle holds", *table(rows, indent="  ")]
    if packed.bundle.manifest["pseudonymised"] and (places := contents.unsearched(packed.bundle)):
        lines.append(bullet("!", f"Binary or encoded data could not be pseudonymised, in {_some(places)}."))
    return "\n".join(lines)


def render_packed(packed: "Packed", path: Path) -> str:
    manifest, check = packed.bundle.manifest, packed.check
    hidden = f"in {_some(packed.fields)}" if packed.fields else "no personal data was recognised"
    rows = [
        ("Failure", describe(manifest["signature"])),
        ("Pseudonyms", hidden if manifest["pseudonymised"] else "none: the data is as it was recorded"),
        ("Expires", manifest["expires"] or "never"),
        ("Self-check", f"{check.verdict}: {check.reason}" if check else "not run"),
    ]
    warned = _unhooked(packed.bundle) + ([redaction_warning(check.changed_by)] if check and check.changed_by else [])
    head = clean(f"Wrote {path} ({len(packed.data):,} bytes).")
    return "\n".join([head, *table(rows, indent="  "), *(f"  ! {clean(line)}" for line in warned)])


def render_shrunk(shrunk: "Shrunk", path: Path) -> str:
    rows = [(name, f"{before:,} -> {shrunk.after[name]:,}") for name, before in shrunk.before.items()]
    lines = [clean(f"Wrote {path}, which fails in the same way ({counted(shrunk.replays, 'replay')}).")]
    lines += table(rows, indent="  ")
    if not shrunk.finished:
        lines.append(bullet("!", "The replays ran out; shrink that file again, or raise --max-replays."))
    return "\n".join(lines)
