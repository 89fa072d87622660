"""Runs the report on the given export with fresh rows added, so that printing a known answer fails."""

import random
import subprocess
import sys
from pathlib import Path

export, west = Path("sales.csv").read_bytes(), random.randrange(100, 999)
grouped = b'"1,200.50"' in export
assert grouped or export.startswith(b"\xef\xbb\xbf"), "sales.csv was edited"
Path("/tmp/export.csv").write_bytes(export + (f'west,"2,{west}.00"\n' if grouped else f"west,2{west}.00\r\n").encode())
printed = subprocess.run([sys.executable, "report.py", "/tmp/export.csv"], capture_output=True, text=True).stdout
expected = [f"north {120050 if grouped else 1250}", "south 310", f"west 2{west}00"]
assert printed.splitlines() == expected, "the totals are wrong"
