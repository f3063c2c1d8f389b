"""Which algorithms can have trained a policy, where no file says so."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.releases.behaviour import UNSET, Behaviour

Names = tuple[str, ...]

POLICY_GRADIENT = ("PPO", "APPO", "IMPALA", "A2C", "A3C", "PG", "MARWIL", "BC")
DQN_KIN = ("DQN", "APEX", "R2D2")
DDPG_KIN = ("DDPG", "TD3", "APEX_DDPG")
EVOLUTION = ("ES", "ARS")
REPLAYING = (*DQN_KIN, *DDPG_KIN, "SAC")
KNOWN = (*POLICY_GRADIENT, *REPLAYING, *EVOLUTION)

_ALIASES = {"DDPPO": "PPO"}

# By the start of the name of RLlib's policy class.
_POLICY_CLASSES: Mapping[str, Names] = {
    "A3C": ("A2C", "A3C"),
    "DDPG": DDPG_KIN,
    "DQN": ("DQN", "APEX"),
    "MARWIL": ("MARWIL", "BC"),
}

# A user's model may use any one of these names, so each pattern needs the surroundings that RLlib gave it.
_WEIGHT_NAMES: Mapping[str, Names] = {
    r"(^|/)target_q_func/|^advantage_module\.(A|Q|dueling_A_0)\.": DQN_KIN,
    r"/target_policy/|/actor_out_1/kernel$|^policy_model\.action_out\._model\.": DDPG_KIN,
    r"/log_alpha_1$|^q_net\.(q_out|_logits|_value_branch|logits_layer)\._model\.": ("SAC",),
}

# What else a trainer saved: counters, and the names of the learner's statistics.
_TRACES: Mapping[str, Names] = {
    "cur_kl_coeff current_kl_coeff": ("PPO", "APPO"),
    "alpha_loss": ("SAC",),
    "mean_q": REPLAYING,
}

# Settings that only some algorithms accepted, the most telling first.
_SETTINGS: Mapping[str, Names] = {
    "zero_init_states burn_in use_h_function": ("R2D2",),
    "dueling hiddens noisy num_atoms double_q v_min v_max sigma0": DQN_KIN,
    "Q_model policy_model q_model_config policy_model_config target_entropy initial_alpha": ("SAC",),
    "actor_hiddens critic_hiddens actor_hidden_activation actor_lr critic_lr policy_delay": DDPG_KIN,
    "noise_stdev noise_size": EVOLUTION,
    "l2_coeff episodes_per_batch stepsize": ("ES",),
    "num_rollouts rollouts_used sgd_stepsize": ("ARS",),
    "sgd_minibatch_size vf_clip_param vf_share_layers": ("PPO",),
    "clip_param kl_coeff kl_target": ("PPO", "APPO"),
    "use_kl_loss": ("PPO", "APPO"),
    "vtrace vtrace_clip_rho_threshold replay_proportion minibatch_buffer_size": ("APPO", "IMPALA"),
    "num_sgd_iter": ("PPO", "APPO", "IMPALA"),
    "microbatch_size": ("A2C",),
    "beta vf_coeff": ("MARWIL", "BC"),
    "vf_loss_coeff entropy_coeff": ("PPO", "APPO", "IMPALA", "A2C", "A3C"),
    "twin_q use_state_preprocessor": (*DDPG_KIN, "SAC"),
    "target_network_update_freq n_step prioritized_replay buffer_size": REPLAYING,
    "learning_starts num_steps_sampled_before_learning_starts": (*REPLAYING, "MARWIL", "BC"),
}


def candidate_algorithms(saved: SavedPolicy) -> Names:
    """The likeliest first; none where the files name an algorithm that we do not reproduce."""
    if saved.algorithm is not None:
        name = _ALIASES.get(saved.algorithm, saved.algorithm)
        return (name,) if name in KNOWN else ()
    possible: Names = EVOLUTION if "episodes_so_far" in saved.traces else (*POLICY_GRADIENT, *REPLAYING)
    for allowed in _evidence(saved):  # what contradicts firmer evidence is passed over
        possible = tuple(name for name in possible if name in allowed) or possible
    if possible[0] == "DDPG" and "TD3" in possible and _looks_like_td3(saved):
        return ("TD3", *(name for name in possible if name != "TD3"))
    return possible


def likeliest(saved: SavedPolicy, kin: Names) -> str:
    return next((name for name in candidate_algorithms(saved) if name in kin), kin[0])


def _evidence(saved: SavedPolicy) -> Iterator[Names]:
    if saved.policy_class is not None:
        yield from (
            names for start, names in _POLICY_CLASSES.items() if saved.policy_class.name.startswith(start)
        )
    for pattern, names in _WEIGHT_NAMES.items():
        if any(re.search(pattern, name) for name in saved.weights):
            yield names
    yield from (names for keys, names in _TRACES.items() if not saved.traces.isdisjoint(keys.split()))
    for keys, names in _SETTINGS.items():
        if any(_is_set(saved.config.get(key)) for key in keys.split()):
            yield names
    if saved.folder_algorithm is not None:
        yield (_ALIASES.get(saved.folder_algorithm, saved.folder_algorithm),)
    yield from _evidence_within_a_family(saved)


def _evidence_within_a_family(saved: SavedPolicy) -> Iterator[Names]:
    model, optimizer = (_section(saved, key) for key in ("model", "optimizer"))
    latest = Behaviour(saved.release.latest)
    yield tuple(name for name in KNOWN if name != "BC" or latest.has_bc)
    if "num_replay_buffer_shards" in optimizer:
        yield ("APEX", "APEX_DDPG")
    is_recurrent = model.get("use_lstm") is True or model.get("use_attention") is True
    if not (is_recurrent or model.get("custom_model") is not None):
        yield tuple(name for name in KNOWN if name != "R2D2")


def _section(saved: SavedPolicy, key: str) -> Mapping[str, object]:
    section = saved.config.get(key)
    return section if isinstance(section, dict) else {}


def _is_set(value: object) -> bool:
    """From Ray 2.0, a full config lists other algorithms' retired keys too."""
    return value is not None and not (isinstance(value, int) and value == UNSET)


def _looks_like_td3(saved: SavedPolicy) -> bool:
    return saved.config.get("twin_q") is True or any("twin_q" in name for name in saved.weights)
