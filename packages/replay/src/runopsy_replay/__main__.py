"""`python -m runopsy_replay` is the `runopsy` command."""

import sys

from runopsy_replay.cli.main import main

sys.exit(main())
