"""CartPole, which writes down in a shared folder where each episode began."""

import socket
import time
from pathlib import Path

import gymnasium

FOLDER = Path("/witness")


class Witness(gymnasium.Wrapper):
    """Writes to `log`. On the node `stall_on`, the third episode never ends."""

    def __init__(self, log, stall_on=None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.log, self.stall_on = FOLDER / log, stall_on

    def reset(self, *, seed=None, options=None):
        node = socket.gethostname()
        with self.log.open("a") as log:
            log.write(f"{node} {seed}\n")
        if node == self.stall_on and self.log.read_text().count(node) == 3:
            (FOLDER / "stalled").touch()
            time.sleep(3600)
        # The other worker must not finish all the episodes before this one has started.
        while node != "head" and not {"first", "second"} <= set(self.log.read_text().split()):
            time.sleep(0.1)
        time.sleep(0.1)
        return self.env.reset(seed=seed)


def make(config):
    return Witness(**config)
