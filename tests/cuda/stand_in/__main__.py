"""`python -m tests.cuda.stand_in ARGUMENTS` is `python ARGUMENTS`, on the stand-in for a GPU."""

import os
import sys

from tests.cuda.stand_in.seams import child_environment

os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | child_environment())
