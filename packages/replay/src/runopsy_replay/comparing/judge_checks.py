"""A check that a model answers. It is the command `runopsy judge`, so plans and bundles hold it like any other."""

import contextlib
import shlex
from typing import NamedTuple

OPINION = "a model's opinion"
_COMMAND = ["runopsy", "judge"]


class Question(NamedTuple):
    text: str
    model: str = ""

    @property
    def words(self) -> list[str]:
        return [*([f"--model={self.model}"] if self.model else []), "--", self.text]

    @property
    def command(self) -> str:
        return shlex.join([*_COMMAND, *self.words])


def question_of(check: object) -> Question | None:
    """None unless the check is exactly what `Question.command` writes."""
    with contextlib.suppress(ValueError):
        words = shlex.split(check) if isinstance(check, str) else []
        if len(words) in (4, 5):
            question = Question(words[-1], words[2].removeprefix("--model=") if len(words) == 5 else "")
            return question if question.command == check else None
    return None


def describe_check(check: str) -> str:
    if question := question_of(check):
        return f'"{question.text}", answered by {question.model or "a model"} ({OPINION})'
    return check


def opinion_words(passed: bool, model: str, reason: str) -> str:
    return f"{'Yes' if passed else 'No'}, in {OPINION} ({model}). {reason}".strip()
