"""A `.repro` file as a test: it passes once the bug that it holds is fixed."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_replay.text.terminal import clean


class ReproFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ReproItem.from_parent(self, name="repro")


class ReproItem(pytest.Item):
    def runtest(self) -> None:
        from runopsy_replay.bundles.checkout import find_home
        from runopsy_replay.bundles.openings import open_bundle
        from runopsy_replay.bundles.reproducing import reproduce

        try:
            bundle = open_bundle(self.path, Store(), "pytest")
            home = find_home(bundle, self.config.rootpath)
            isolation = self.config.getoption("--runopsy-isolation")
            result = reproduce(bundle, home, isolation=isolation, sees_tool_edits=True)
        except RunopsyError as error:
            raise pytest.fail.Exception(clean(error), pytrace=False) from None
        if result.verdict != "passed":
            self.add_report_section("call", "stderr", "\n".join(map(clean, result.errors.splitlines())))
            pytest.fail(f"{result.verdict}: {clean(result.reason)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
