"""The spaces of Gym's standard environments, so that an id in a config needs no simulator installed."""

from __future__ import annotations

import re

_UNIT = "Box(-1, 1, ({},))"
_FREE = "Box(-inf, inf, ({},), float64)"
_BIG = "3.4028235e38"

# id -> (observation space, action space), in the text form
_STANDARD = {
    r"CartPole-v[01]": (
        f"Box([-4.8, -{_BIG}, -0.41887903, -{_BIG}], [4.8, {_BIG}, 0.41887903, {_BIG}])",
        "Discrete(2)",
    ),
    r"MountainCar-v0": ("Box([-1.2, -0.07], [0.6, 0.07])", "Discrete(3)"),
    r"MountainCarContinuous-v0": ("Box([-1.2, -0.07], [0.6, 0.07])", _UNIT.format(1)),
    r"Pendulum-v[01]": ("Box([-1, -1, -8], [1, 1, 8])", "Box(-2, 2, (1,))"),
    r"Acrobot-v1": (
        "Box([-1, -1, -1, -1, -12.566371, -28.274334], [1, 1, 1, 1, 12.566371, 28.274334])",
        "Discrete(3)",
    ),
    r"FrozenLake-v[01]": ("Discrete(16)", "Discrete(4)"),
    r"FrozenLake8x8-v[01]": ("Discrete(64)", "Discrete(4)"),
    r"CliffWalking-v[01]": ("Discrete(48)", "Discrete(4)"),
    r"Taxi-v[23]": ("Discrete(500)", "Discrete(6)"),
    r"NChain-v0": ("Discrete(5)", "Discrete(2)"),
    r"Roulette-v0": ("Discrete(1)", "Discrete(38)"),
    r"Blackjack-v[01]": ("Tuple(Discrete(32), Discrete(11), Discrete(2))", "Discrete(2)"),
    r"LunarLander-v[23]": ("Box(-inf, inf, (8,))", "Discrete(4)"),
    r"LunarLanderContinuous-v[23]": ("Box(-inf, inf, (8,))", _UNIT.format(2)),
    r"BipedalWalker(Hardcore)?-v[23]": ("Box(-inf, inf, (24,))", _UNIT.format(4)),
    r"CarRacing-v[0-3]": ("Box(0, 255, (96, 96, 3), uint8)", "Box([-1, 0, 0], [1, 1, 1])"),
    r"InvertedPendulum-v[24]": (_FREE.format(4), "Box(-3, 3, (1,))"),
    r"InvertedDoublePendulum-v[24]": (_FREE.format(11), _UNIT.format(1)),
    r"Reacher-v[24]": (_FREE.format(11), _UNIT.format(2)),
    r"Pusher-v[24]": (_FREE.format(23), "Box(-2, 2, (7,))"),
    r"Swimmer-v[234]": (_FREE.format(8), _UNIT.format(2)),
    r"Hopper-v[234]": (_FREE.format(11), _UNIT.format(3)),
    r"(HalfCheetah|Walker2d)-v[234]": (_FREE.format(17), _UNIT.format(6)),
    r"Ant-v[23]": (_FREE.format(111), _UNIT.format(8)),
    r"Ant-v4": (_FREE.format(27), _UNIT.format(8)),
    r"Humanoid(Standup)?-v[234]": (_FREE.format(376), "Box(-0.4, 0.4, (17,))"),
}


def standard_spaces(env_id: str) -> tuple[str, str] | None:
    """The text forms of the observation and action space, or None for an id that is not standard."""
    if not re.search(r"-v\d\Z", env_id):
        return None
    name = env_id.partition("-v")[0]
    # Compiling every pattern would cost start-up time.
    likely = (pattern for pattern in _STANDARD if name[:3] in pattern)
    return next((_STANDARD[pattern] for pattern in likely if re.fullmatch(pattern, env_id)), None)
