"""The command `troupe`, as pip installs it."""

import os
import signal
import sys

from troupe import _program
from troupe._errors import InputError


def main() -> None:
    try:
        program = _program.find()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(program, ["troupe", *sys.argv[1:]], _program.environment())


if __name__ == "__main__":
    main()
