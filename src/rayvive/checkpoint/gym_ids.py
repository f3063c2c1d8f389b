"""The spaces of Gym's standard environments, so that an id in a config needs no simulator installed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rayvive.spaces import Box, Discrete, Space
from rayvive.spaces.formats import parse_space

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
# The Atari games, by the size of their minimal action set, as ale-py 0.12 reports it.
_ATARI_GAMES = {
    3: "Backgammon Freeway Skiing",
    4: "Atlantis Atlantis2 Blackjack Breakout Casino Kaboom",
    5: "Frogger Pacman Surround Tetris VideoCheckers",
    6: "AirRaid BasicMath Bowling Carnival DemonAttack Galaxian KingKong NameThisGame Pong Pooyan Qbert "
    "SirLancelot SpaceInvaders UpNDown",
    7: "Assault",
    8: "Gopher Phoenix Tutankham",
    9: "Asterix BeamRider CrazyClimber Enduro Koolaid LostLuggage MsPacman VideoPinball",
    10: "Amidar MrDo Othello TicTacToe3D TimePilot VideoChess WizardOfWor",
    12: "Turmoil",
    14: "Asteroids KeystoneKapers KungFuMaster",
    16: "JourneyEscape",
    18: "Adventure Alien BankHeist BattleZone Berzerk Boxing Centipede ChopperCommand Crossbow Darkchambers "
    "Defender DonkeyKong DoubleDunk Earthworld ElevatorAction Entombed Et FishingDerby FlagCapture Frostbite "
    "Gravitar Hangman HauntedHouse Hero HumanCannonball IceHockey Jamesbond Kangaroo Klax Krull LaserGates "
    "MarioBros MiniatureGolf MontezumaRevenge Pitfall Pitfall2 PrivateEye Riverraid RoadRunner Robotank "
    "Seaquest Solaris SpaceWar StarGunner Superman Tennis Trondead Venture VideoCube WordZapper YarsRevenge "
    "Zaxxon",
}
_ATARI_ID = r"(?:ALE/)?(\w+?)(-ram)?(?:NoFrameskip|Deterministic)?-v[045]"
_ALL_ATARI_ACTIONS = 18


def standard_spaces(env_id: object, config: Mapping[str, Any]) -> tuple[Space | None, Space | None]:
    """The observation and action space that RLlib saw of a standard id, under `config`. None if unknown."""
    if not isinstance(env_id, str) or len(env_id) > 100 or not re.search(r"-v\d\Z", env_id):
        return None, None
    # Compiling every pattern would cost start-up time.
    for pattern in (pattern for pattern in _STANDARD if env_id.partition("-v")[0][:3] in pattern):
        if re.fullmatch(pattern, env_id):
            observations, actions = map(parse_space, _STANDARD[pattern])
            return observations, actions
    match = re.fullmatch(_ATARI_ID, env_id)
    count = next((n for n, games in _ATARI_GAMES.items() if match and match[1] in games.split()), None)
    if match is None or count is None:
        return None, None
    has_all = _section(config, "env_config").get("full_action_space") is True
    screen = Box((128,), 0, 255, "uint8") if match[2] else _wrapped_screen(config)
    return screen, Discrete(_ALL_ATARI_ACTIONS if has_all else count)


def _wrapped_screen(config: Mapping[str, Any]) -> Box | None:
    """What RLlib's DeepMind wrappers made of a screen. Without them, its size depends on the game."""
    model = _section(config, "model")
    size, is_stacked = model.get("dim", 84), model.get("framestack", True)
    is_wrapped = str(config.get("preprocessor_pref", "deepmind")) == "deepmind"
    if not is_wrapped or model.get("custom_preprocessor") is not None or type(is_stacked) is not bool:
        return None
    is_size = type(size) is int and 0 < size <= 1000
    return Box((size, size, 4 if is_stacked else 1), 0, 255, "uint8") if is_size else None


def _section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = config.get(key)
    return section if isinstance(section, Mapping) else {}
