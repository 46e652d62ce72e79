"""`troupe console` on a server's run folder."""

import os
import pty
import re
import select
import subprocess
import termios

from programs import TROUPE
from served import PATIENCE, train, wait_until

ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


def test_the_console_follows_a_server_and_stops_it(start):
    server = start()
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(its_end, (40, 120))
    command, output = [TROUPE, "console", server.run], bytearray()
    console = subprocess.Popen(
        command, stdin=its_end, stdout=its_end, stderr=its_end, env=os.environ | {"TERM": "xterm"}
    )

    def shows(*texts):
        while select.select([terminal], [], [], 0)[0]:
            output.extend(os.read(terminal, 1 << 16))
        drawn = ESCAPES.sub("", output.decode(errors="replace"))
        assert console.poll() is None, drawn
        return all(text in drawn for text in texts)

    try:
        wait_until(lambda: shows("running", "generator", "policy", "waiting for clients"))
        train(server.trainer(4), [0, 1])
        wait_until(lambda: shows("running  step 2", "gradient norm"))
        os.write(terminal, b"sy")
        wait_until(lambda: shows("stopped  step 2"))
        assert server.process.wait(PATIENCE) == 0
    finally:
        console.kill()
        console.wait()
        os.close(terminal)
        os.close(its_end)
