"""Stands for a function that was given to `troupe.train`: it hands its input and output to the Python that holds it."""

import json
import os
import signal
import socket
import sys

SERVED, UNKNOWN = b".", b"?"


def hand_over(address: str, name: str) -> bytes:
    """Returns the caller's answer, once it is done with the pipes."""
    with socket.socket(socket.AF_UNIX) as caller:
        try:
            caller.connect("\0" + address)
            socket.send_fds(caller, [name.encode()], [0, 1])
            return caller.recv(1)
        except ConnectionError:
            return b""


def main() -> None:
    name, address = sys.argv[1], os.environ.get("TROUPE_CALLER")
    answer = hand_over(address, name) if address else UNKNOWN
    if answer == UNKNOWN:
        cause = f"`{name.partition('.')[0]}` was given to troupe.train as a function; give it again, from Python"
        for _ in sys.stdin:
            print(json.dumps({"error": cause, "refuses": True}), flush=True)
    elif answer != SERVED:
        if name.split(".")[1] in ("loss", "advantage"):
            sys.exit(os.EX_TEMPFAIL)  # The save waits for these, and this status tells the program why they ended.
        # The caller has died, and the run is stopping. To exit would fail a group, which might be saved as scored.
        signal.pause()


if __name__ == "__main__":
    main()
