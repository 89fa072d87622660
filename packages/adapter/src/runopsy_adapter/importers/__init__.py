"""Turns other tools' traces into runs."""

import json
from pathlib import Path

from runopsy_adapter.importers import messages
from runopsy_adapter.importers.trace import store_trace
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.settings import load_settings
from runopsy_core.store import Store

FORMATS = {"messages": messages.read}


def import_file(store: Store, path: Path, format_name: str | None = None) -> tuple[str, list[str]]:
    """Returns the file's format and the ids of its runs."""
    if format_name is not None and format_name not in FORMATS:
        raise RunopsyError(f"There is no format {format_name!r}; the known ones are {', '.join(FORMATS)}.")
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise RunopsyError(f"Cannot read the trace: {describe_os_error(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise RunopsyError(f"{path} is not valid JSON ({error}); export it again.") from None
    redactor = load_settings().redactor()
    for name, read in FORMATS.items():
        if format_name in (None, name) and (traces := read(document, path.name)):
            return name, [store_trace(store, redactor, trace, name) for trace in traces]
    raise RunopsyError(f"{path} is in no known format; the known ones are {', '.join(FORMATS)}.")
