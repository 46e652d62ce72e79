"""Stands for a function that was given to `troupe.train`: it hands its input and output to the Python that holds it."""

import os
import signal
import socket
import sys


def main() -> None:
    name = sys.argv[1]
    if "TROUPE_CALLER" not in os.environ:
        sys.exit(f"{name} is a function that was given to troupe.train; go on from Python, with resume=True")
    with socket.socket(socket.AF_UNIX) as caller:
        try:
            caller.connect("\0" + os.environ["TROUPE_CALLER"])
            socket.send_fds(caller, [name.encode()], [0, 1])
            if caller.recv(1):
                return
        except ConnectionError:
            pass
    # The caller has died, and the run is stopping. To exit would fail a group, which might then be saved as scored.
    signal.pause()


if __name__ == "__main__":
    main()
