"""A record for each of RLlib's algorithms.

Recognising one in a checkpoint, its old import paths, the support page and the refusals all follow from here.
Lists are written as words in a string.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Family = Literal["policy_gradient", "dqn", "simple_q", "ddpg", "sac", "evolution"]


class Algorithm(NamedTuple):
    """What identifies one of RLlib's algorithms in a checkpoint and in a script."""

    name: str  # as Tune registered it
    family: Family | None = None  # the module of `networks.algorithms` that builds it; None is refused
    first: str = "0.0"  # the release that brought it
    modules: str = ""  # where scripts imported it from, under `ray.rllib.agents` or `ray.rllib.algorithms`
    classes: str = ""  # how the names of its classes began, if not with `name`
    policies: str = ""  # how the names of its policy classes began, each with `:module` if scripts import it
    acts_as: str = ""  # an algorithm that saved the very same policy
    defaults: Mapping[str, Any] = {}  # its own settings that shape the network, alike in every release
    # Where no file names the algorithm, whatever these match must have been one of those that list it.
    weights: str = ""  # a pattern of a weight's name, with the surroundings that RLlib gave it
    traces: str = ""  # counters and learner statistics that its trainer saved
    settings: str = ""  # keys that it accepted and most others rejected

    @property
    def class_names(self) -> list[str]:
        """The prefixes of the names of its trainer and config classes."""
        return list(dict.fromkeys([*self.classes.split(), self.name]))

    @property
    def policy_modules(self) -> dict[str, str]:
        """Maps the prefix of each policy class's name to the prefix of its module's, or to ""."""
        return dict(word.partition(":")[::2] for word in self.policies.split() or [self.name])


_ACTOR_CRITIC = "vf_loss_coeff entropy_coeff"
_CLIPPED = f"{_ACTOR_CRITIC} num_sgd_iter clip_param kl_coeff kl_target use_kl_loss"
_VTRACE = "vtrace vtrace_clip_rho_threshold replay_proportion minibatch_buffer_size"
_WARM_UP = "learning_starts num_steps_sampled_before_learning_starts"
_REPLAY = f"{_WARM_UP} target_network_update_freq n_step prioritized_replay buffer_size"
_CRITICS = f"{_REPLAY} twin_q use_state_preprocessor"
_TARGET_Q = r"(^|/)target_q_func/"

_PPO = Algorithm(
    "PPO",
    "policy_gradient",
    modules="ppo ppo.ppo",
    policies="PPO:ppo.ppo",
    traces="cur_kl_coeff current_kl_coeff",
    settings=f"{_CLIPPED} sgd_minibatch_size vf_clip_param vf_share_layers",
)
_A3C = Algorithm(
    "A3C", "policy_gradient", modules="a3c a3c.a3c", policies="A3C:a3c.a3c", settings=_ACTOR_CRITIC
)
_MARWIL = Algorithm(
    "MARWIL", "policy_gradient", modules="marwil marwil.marwil", settings=f"{_WARM_UP} beta vf_coeff"
)
_DQN = Algorithm(
    "DQN",
    "dqn",
    modules="dqn dqn.dqn",
    policies="DQN:dqn.dqn",
    defaults={"hiddens": [256], "dueling": True, "noisy": False, "num_atoms": 1, "v_min": -10, "v_max": 10},
    weights=rf"{_TARGET_Q} ^advantage_module\.(A|Q|dueling_A_0)\.",
    traces="mean_q",
    settings=f"{_REPLAY} dueling hiddens noisy num_atoms double_q v_min v_max sigma0",
)
_DDPG = Algorithm(
    "DDPG",
    "ddpg",
    modules="ddpg ddpg.ddpg",
    policies="DDPG:ddpg.ddpg",
    defaults={"actor_hiddens": [400, 300], "actor_hidden_activation": "relu", "critic_hiddens": [400, 300]},
    weights=r"/target_policy/|/actor_out_1/kernel$|^policy_model\.action_out\._model\.",
    traces="mean_q",
    settings=f"{_CRITICS} actor_hiddens critic_hiddens actor_hidden_activation actor_lr critic_lr "
    "policy_delay",
)

# The likelier of two that look alike comes first.
_REPRODUCED = (
    _PPO,
    Algorithm(
        "DDPPO", "policy_gradient", "0.8.2", "ddppo ddppo.ddppo ppo.ddppo", policies="PPO", acts_as="PPO"
    ),
    _PPO._replace(
        name="APPO",
        modules="appo appo.appo ppo.appo",
        policies="APPO AsyncPPO",
        settings=f"{_CLIPPED} {_VTRACE}",
    ),
    Algorithm(
        "IMPALA",
        "policy_gradient",
        modules="impala impala.impala",
        classes="Impala",
        policies="Impala VTrace:impala.vtrace",
        settings=f"{_ACTOR_CRITIC} {_VTRACE} num_sgd_iter",
    ),
    _A3C._replace(
        name="A2C",
        modules="a2c a2c.a2c a3c.a2c",
        policies="A2C A3C",
        settings=f"{_ACTOR_CRITIC} microbatch_size",
    ),
    _A3C,
    Algorithm("PG", "policy_gradient", modules="pg pg.pg", policies="PG:pg.pg"),
    _MARWIL,
    _MARWIL._replace(name="BC", first="1.0", modules="bc bc.bc marwil.bc", policies="BC MARWIL"),
    _DQN,
    _DQN._replace(
        name="APEX", modules="apex_dqn apex_dqn.apex_dqn dqn.apex", classes="Apex ApexDQN", policies="DQN"
    ),
    _DQN._replace(
        name="R2D2",
        first="1.3",
        modules="r2d2 r2d2.r2d2 dqn.r2d2",
        policies="",
        settings=f"{_DQN.settings} zero_init_states burn_in use_h_function",
    ),
    Algorithm(
        "SimpleQ",
        "simple_q",
        "0.7.3",
        "simple_q simple_q.simple_q dqn.simple_q",
        policies="SimpleQ:dqn.simple_q",
        weights=r"^default_policy/q_out_1/kernel$",
        traces="mean_q",
        settings=_REPLAY,
    ),
    _DDPG,
    _DDPG._replace(name="TD3", modules="td3 td3.td3 ddpg.td3", policies="DDPG"),
    _DDPG._replace(
        name="APEX_DDPG",
        modules="apex_ddpg apex_ddpg.apex_ddpg ddpg.apex",
        classes="ApexDDPG",
        policies="DDPG",
    ),
    Algorithm(
        "SAC",
        "sac",
        "0.7.4",
        "sac sac.sac",
        policies="SAC:sac.sac",
        weights=r"/log_alpha_1$|^q_net\.(q_out|_logits|_value_branch|logits_layer)\._model\.",
        traces="mean_q alpha_loss",
        settings=f"{_CRITICS} Q_model policy_model q_model_config policy_model_config target_entropy "
        "initial_alpha",
    ),
    Algorithm(
        "ES",
        "evolution",
        modules="es es.es",
        defaults={"action_noise_std": 0.01},
        settings="noise_stdev noise_size l2_coeff episodes_per_batch stepsize",
    ),
    Algorithm(
        "ARS",
        "evolution",
        modules="ars ars.ars",
        defaults={"action_noise_std": 0.0},
        settings="noise_stdev noise_size num_rollouts rollouts_used sgd_stepsize",
    ),
)
# The algorithms that we refuse, each with the settings that only it had.
_REFUSED = {
    "AlphaStar": "league_builder_config",
    "AlphaZero": "ranked_rewards",
    "BanditLinTS": "",
    "BanditLinUCB": "",
    "CQL": "min_q_weight bc_iters",
    "CRR": "advantage_type weight_type",
    "Dreamer": "dreamer_train_iters",
    "DreamerV3": "horizon_H",
    "DT": "target_return",
    "MADDPG": "use_local_critic good_policy adv_policy",
    "MBMPO": "num_maml_steps",
    "MAML": "inner_adaptation_steps",
    "QMIX": "mixer mixing_embed_dim",
    "RNNSAC": "",
    "SlateQ": "slateq_strategy lr_choice_model",
}

REPRODUCED: Mapping[str, Algorithm] = {algorithm.name: algorithm for algorithm in _REPRODUCED}
ALGORITHMS: Mapping[str, Algorithm] = {
    **REPRODUCED,
    **{name: Algorithm(name, settings=keys) for name, keys in _REFUSED.items()},
}


def _bare(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "", name[:100].upper())


def canonical(name: str) -> str | None:
    """Return an algorithm's registered name: PPO for "PPOTrainer". None if it is not RLlib's."""
    bare = re.sub(r"^CONTRIB|(TRAINER|AGENT|CONFIG)$", "", _bare(name))
    return next((each.name for each in ALGORITHMS.values() if bare in map(_bare, each.class_names)), None)


def family_of(name: str | None) -> Family | None:
    """Return the family that builds the algorithm `name`, or None if it is not reproduced."""
    return ALGORITHMS[name].family if name and name in ALGORITHMS else None


def algorithms_using_policy(class_name: str) -> list[str]:
    """Return the algorithms that ran one of RLlib's policy classes."""
    match = re.fullmatch(r"(\w+?)(?:TF[12]?|Torch)?Policy(?:Graph)?(?:_eager|_traced)*", class_name[:100])
    start = _bare(match[1]) if match else ""
    return [each.name for each in ALGORITHMS.values() if start in map(_bare, each.policy_modules)]


def algorithm_for_policy(class_name: str, trainer: str | None) -> str | None:
    """Return a policy's algorithm. Its own class outranks the trainer, which may run several kinds."""
    users = algorithms_using_policy(class_name)
    distinct = [name for name in users if not ALGORITHMS[name].acts_as]
    if not users or trainer in users:
        return trainer
    return distinct[0] if len(distinct) == 1 or trainer else None
