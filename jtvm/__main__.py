"""`python -m jtvm`."""

import sys

from jtvm.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
