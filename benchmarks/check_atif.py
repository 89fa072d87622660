"""Validates exported trajectories with Harbor's own model, which needs Python 3.12 and so is not in the test suite.

Usage, where `harbor` is installed: python benchmarks/check_atif.py FILE...
"""

import sys
from pathlib import Path

from harbor.models.trajectories import Trajectory

for name in sys.argv[1:]:
    Trajectory.model_validate_json(Path(name).read_bytes())
print(f"{len(sys.argv) - 1} valid")
