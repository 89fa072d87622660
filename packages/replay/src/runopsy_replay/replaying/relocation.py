"""Under `guard` a fork's workspace has another path. Records always hold the original one."""

import re

import orjson

from runopsy_core.values.trees import Tree


class Relocation:
    def __init__(self, recorded: str | None, actual: str | None) -> None:
        self._moved = bool(recorded and actual and recorded != actual)
        self._recorded, self._actual = (orjson.dumps(path or "")[1:-1] for path in (recorded, actual))

    def to_recorded(self, tree: Tree) -> Tree:
        return self._swap(tree, self._actual, self._recorded)

    def to_actual(self, tree: Tree) -> Tree:
        return self._swap(tree, self._recorded, self._actual)

    def _swap(self, tree: Tree, old: bytes, new: bytes) -> Tree:
        if not self._moved or old not in (data := orjson.dumps(tree)):
            return tree
        whole_path = rb"(?:(?<![\w.-])|(?<=\\[nrt]))" + re.escape(old) + rb"(?![\w-]|\.\w)"
        return orjson.loads(re.sub(whole_path, lambda _: new, data))
