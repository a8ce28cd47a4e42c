"""Starts of programs, which give a process a fault without needing rights or a mount."""

# Python can create and change no file, in the temporary folder either. It stops root as well.
WITHOUT_WRITING = """
    import errno, os, sys

    def refuse(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_on_disk = writes and not str(arguments[0]).startswith(("/proc/", "/dev/"))
        if event in ("os.mkdir", "os.utime") or (is_on_disk and not isinstance(arguments[0], int)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(refuse)
"""

# `killed_at` runs a function in a child, which gets SIGKILL at an audit event that names `words`.
WITH_KILLING = """
    import os, signal, sys

    def killed_at(event, words, function):
        def kill(name, arguments):
            if name == event and words in str(arguments):
                os.kill(os.getpid(), signal.SIGKILL)

        if (child := os.fork()) == 0:
            try:
                sys.addaudithook(kill)
                function()
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
"""
