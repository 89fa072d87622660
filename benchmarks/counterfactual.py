"""How often a fork gives the true counterfactual, in generated worlds that have state. Every fork runs in the sandbox.

python -m benchmarks.counterfactual [CASES] [FIRST SEED]
"""

import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import warm_cli
from tests.world.counterfactuals import any_case, outcome_of, stateful_world


def main(cases=1000, first=0):
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as outside, stateful_world(Path(outside)) as variables:
        os.environ.update(variables)
        for seed in range(first, first + cases):
            case = any_case(random.Random(seed))
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                outcome = outcome_of(
                    case, lambda words: warm_cli.run(["record", "--", *words], Path.cwd(), dict(os.environ), timeout=60)
                )
                os.chdir(outside)
            outcomes["gateway" if case.gateway else "seams", outcome] += 1
            if outcome in ("silently wrong", "false alarm"):
                print(f"seed {seed}: {outcome}", flush=True)
    for (way, outcome), count in sorted(outcomes.items()):
        print(f"{way:8} {outcome:15} {count:5} {count / cases:6.1%}")
    return int(any(outcome == "silently wrong" for _, outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
