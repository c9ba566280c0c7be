"""The wheel's `diabolo` command. It stands outside the package, whose import would take longer than many a run."""

import os
import signal
import sys


def main() -> None:
    """Become the native program."""
    program = __file__.removesuffix("_diabolo_command.py") + "diabolo/bin/diabolo"
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, sys.argv)
    except OSError as error:
        sys.exit(f"diabolo: cannot start {program}: {error.strerror}. A build with DIABOLO_CLI=OFF has no command.")
