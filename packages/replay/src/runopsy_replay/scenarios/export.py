"""The kept results as files: all of them as JSON Lines and as a sheet, and each person's transcript to replay."""

import csv
import io
import json
from pathlib import Path

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_replay.scenarios.attempts import AttemptResult
from runopsy_replay.scenarios.transcript import as_cast, is_cast

_COLUMNS = (
    *("scenario", "scenario_version", "variant", "model", "trainee", "session"),
    *("outcome", "reason", "seconds", "hints", "tokens", "cost"),
)


def export_results(results: list[AttemptResult], folder: Path) -> list[Path]:
    if not results:
        raise RunopsyError("There are no results yet; `runopsy scenario play` and `run` make them.")
    if folder.is_dir() and any(folder.iterdir()):
        raise RunopsyError(f"{folder} is not empty; name a new folder.")
    files = {"results.jsonl": "".join(f"{json.dumps(result)}\n" for result in results).encode()}
    sheet = csv.writer(text := io.StringIO())
    sheet.writerow([*_COLUMNS, "transcript"])
    for number, result in enumerate(results, 1):
        cast = f"{number:04}.cast" if is_cast(result.get("transcript")) else ""
        if cast:
            files[cast] = as_cast(result["transcript"])
        sheet.writerow([*(_as_text(result.get(column)) for column in _COLUMNS), cast])
    files["results.csv"] = text.getvalue().encode(errors="backslashreplace")
    for name, content in files.items():
        disk.replace(folder / name, content)
    return [folder / name for name in sorted(files)]


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
