"""`python -m tests.cuda.stand_in ARGUMENTS` is `python ARGUMENTS`, on the stand-in for a GPU."""

import os
import sys

environment = dict(os.environ)
# This process imports jtvm too, and has no GPU.
os.environ.pop("use_cuda", None)

from tests.cuda.stand_in.seams import child_environment  # noqa: E402

os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment | child_environment())
