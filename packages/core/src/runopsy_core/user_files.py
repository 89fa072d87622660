"""Files that people write: each kind is read here, so that all take a BOM and CRLF and name what is wrong alike."""

import io
import re
from pathlib import Path
from typing import Any

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.own_imports import own_imports


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RunopsyError(f"Cannot read {path.name}: {describe_os_error(error)}.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise RunopsyError(f"{path} is not UTF-8 text; save it as UTF-8.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    with own_imports():
        import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = found[1] if (found := re.search(r"line (\d+)", str(error))) else len(text.splitlines())
        raise RunopsyError(f"{path}, line {line}: not valid TOML ({error}); correct that line.") from None


def read_variables(path: Path) -> dict[str, str]:
    """Those that a `.env` file sets. A stray byte must not keep its secrets from being learned."""
    with own_imports():
        import dotenv

    text = io.StringIO(path.read_text(encoding="utf-8-sig", errors="replace"))
    return {name: value for name, value in dotenv.dotenv_values(stream=text, interpolate=False).items() if value}
