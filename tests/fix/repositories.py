"""Generated repositories with a planted bug, and a scripted stand-in for the model that fixes it."""

import json
import random
import re
import subprocess
from dataclasses import dataclass


class History:
    """Builds commits with `git fast-import`. Each holds a whole tree."""

    def __init__(self, folder):
        self.folder, self.stream, self.trees = folder, [], []

    def commit(self, subject, changes, parents=None):
        parents = [len(self.trees) - 1][: len(self.trees)] if parents is None else parents
        self.trees.append({**(self.trees[parents[0]] if parents else {}), **changes})
        mark = len(self.trees)
        lines = ["commit refs/heads/main", f"mark :{mark}", f"committer T <t@example.com> {1700000000 + mark} +0000"]
        lines += [f"data {len(subject)}", subject]
        lines += [f"{'merge' if n else 'from'} :{parent + 1}" for n, parent in enumerate(parents)]
        for path, text in changes.items():
            lines += [f"M 644 inline {path}", f"data {len(text.encode())}", text]
        self.stream.append("\n".join(lines) + "\n\n")
        return mark - 1

    def finish(self):
        """The ids of the commits, in the order that they were made."""

        def git(*words, **options):
            subprocess.run(["git", *words], cwd=self.folder, check=True, capture_output=True, **options)

        git("init", "-b", "main")
        git("fast-import", "--export-marks=.git/marks", input="".join(self.stream).encode())
        git("reset", "--hard")
        marks = dict(line.split() for line in (self.folder / ".git/marks").read_text().splitlines())
        return [marks[f":{number + 1}"] for number in range(len(self.trees))]


SHELL_REPRO = "sh -n build.sh || exit 125\ngrep -q right value\n"


def tangled(folder, planted, *, size=200, seed=0):
    """Side branches that are merged, and one commit in ten that does not build. Gives the ids and the broken ones."""
    history, draw, broken = History(folder), random.Random(seed), set()
    main = history.commit("start", {"value": "right", "build.sh": "true"})
    side = None
    for number in range(1, size):
        merging = side is not None and number != planted and (number % 8 == 7 or number == size - 1)
        on_side = not merging and number % 8 in (2, 3, 5) and number < size - 8
        parents = [main, side] if merging else [side if on_side and side is not None else main]
        if draw.random() < 0.1 and not planted - 8 <= number <= planted and number < size - 1:
            broken.add(number)
        wrong = number == planted or any(history.trees[parent]["value"] == "wrong" for parent in parents)
        changes = {"value": "wrong" if wrong else "right", "build.sh": "if" if number in broken else "true"}
        made = history.commit(f"commit {number}", {**changes, "counter": str(number)}, parents)
        main, side = (main, made) if on_side else (made, None if merging else side)
    return history.finish(), broken


def linear(folder, files, bug, *, before=3, after=3):
    """Gives the ids, and the id of the commit that makes the changes in `bug`."""
    history = History(folder)
    history.commit("start", files)
    for number in range(before + after + 1):
        history.commit(*(("Tidy up", bug) if number == before else (f"Note {number}", {"notes": str(number)})))
    ids = history.finish()
    return ids, ids[before + 1]


def edit(path, old, new):
    return {"path": path, "old": old, "new": new}


@dataclass
class Shop:
    """`total` loses its last item in one commit. One test of the suite fails before and after."""

    files: dict
    source: str
    test_command: str
    repro: dict
    unloadable: str
    right: str
    wrong: str
    breaking: str
    weakening: dict

    def build(self, folder):
        settings = f'[fix]\ntest = "{self.test_command}"\n'
        bug = {self.source: self.files[self.source].replace(self.right, self.wrong)}
        return linear(folder, {**self.files, "runopsy.toml": settings}, bug, before=1, after=1)[1]

    @property
    def fix(self):
        return [edit(self.source, self.wrong, self.right), edit("docs/changes.txt", "", "Totals count every item.\n")]

    @property
    def candidates(self):
        breaking = edit(self.source, self.wrong, self.breaking)
        return [
            "Sure! Just change the loop.",
            [edit(self.repro["path"], "", "")],
            [breaking, self.weakening],
            [breaking],
            self.fix,
        ]

    def brain(self, candidates=None, tests=None):
        candidates, tests = candidates or [self.fix], tests or [self.repro]

        def reply(request):
            stage, turn = stage_of(request), sum(message["role"] == "assistant" for message in request["messages"])
            if stage == "reconstruct":
                return f"Here it is:\n```json\n{json.dumps(tests[min(turn, len(tests) - 1)])}\n```"
            if stage == "localize":
                return json.dumps({"file": self.source, "line": 2, "explanation": f"Said {request['model']}."})
            chosen = candidates[(candidate_of(request) - 1) % len(candidates)]
            return chosen if isinstance(chosen, str) else json.dumps({"summary": "Count all", "edits": chosen})

        return reply


def stage_of(request):
    return re.search(r"Stage: (\w+)", json.dumps(request))[1]


def candidate_of(request):
    return int(re.search(r"You write candidate (\d+)", json.dumps(request))[1])


PYTHON = Shop(
    files={
        "shop.py": "def total(prices):\n    return sum(prices)\n",
        "tests/__init__.py": "",
        "tests/test_shop.py": (
            "import unittest\nfrom shop import total\n\nclass Shop(unittest.TestCase):\n"
            "    def test_empty(self):\n        self.assertEqual(total([]), 0)\n\n"
            "    def test_known_failure(self):\n        self.fail()\n"
        ),
    },
    source="shop.py",
    test_command="python -S -m unittest",
    repro={
        "path": "test_total.py",
        "content": "from shop import total\nassert total([1, 2]) == 3, 'BUG-REPRODUCED'\n",
        "command": "python -S test_total.py",
    },
    unloadable="from shops import total\nassert total([1, 2]) == 3, 'BUG-REPRODUCED'\n",
    right="sum(prices)",
    wrong="sum(prices[:-1])",
    breaking="sum(prices) or None",
    weakening=edit("tests/test_shop.py", "    def test_empty", "    @unittest.skip('slow')\n    def test_empty"),
)
JAVASCRIPT = Shop(
    files={
        "shop.js": "exports.total = (prices) =>\n  prices.reduce((a, b) => a + b, 0);\n",
        "package.json": '{"name": "shop"}',
        "test/shop.test.js": (
            "const test = require('node:test'), assert = require('assert'), { total } = require('../shop');\n"
            "test('empty', () => assert.strictEqual(total([]), 0));\ntest('known failure', () => assert.fail());\n"
        ),
    },
    source="shop.js",
    test_command="node test/shop.test.js",
    repro={
        "path": "test/total.test.js",
        "content": "require('assert').ok(require('../shop').total([1, 2]) === 3, 'BUG-REPRODUCED');\n",
        "command": "node test/total.test.js",
    },
    unloadable="require('assert').ok(require('../shop').total([1, 2] === 3, 'BUG-REPRODUCED');\n",
    right="prices.reduce((a, b) => a + b, 0)",
    wrong="prices.slice(0, -1).reduce((a, b) => a + b, 0)",
    breaking="prices.reduce((a, b) => a + b)",
    weakening=edit("test/shop.test.js", "test('empty'", "test.skip('empty'"),
)
