"""What every result has: fields that are its `--json` document, words for people, and an exit code."""

import dataclasses
import os
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    text: str = dataclasses.field(default="", repr=False)
    exit_code: int = dataclasses.field(default=0, repr=False)

    def document(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.repr}
        return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in fields.items()}

    def __getitem__(self, key: str) -> Any:
        return self.document()[key]

    def __str__(self) -> str:
        return self.text
