"""Record what a restored trainer computes, step by step."""

from collections import defaultdict

import greedy
import numpy as np
from environments import gym, sample, zeros

STEPS = 24
LOGITS_KEYS = ("q_values", greedy.LOGITS, "behaviour_logits")  # the first that a policy returns


def add_row(columns, name, value, space=None):
    if isinstance(space, gym.spaces.Dict):
        for key, member in space.spaces.items():
            add_row(columns, f"{name}/{key}", value[key], member)
    elif isinstance(space, gym.spaces.Tuple):
        for index, member in enumerate(space.spaces):
            add_row(columns, f"{name}/{index}", value[index], member)
    else:
        columns[name].append(np.array(value) if space is None else np.array(value).reshape(space.shape))


def window(policy, column):
    """How many past rows of `column` the caller must keep for an attention model, or None."""
    needs = getattr(getattr(policy, "model", None), "view_requirements", {}).get(column)
    if needs is None or needs.shift_from is None:
        return None
    return needs.shift_to - needs.shift_from + 1


def initial_state(policy):
    memory = []
    while window(policy, f"state_in_{len(memory)}"):
        column = f"state_in_{len(memory)}"
        shape = policy.model.view_requirements[column].space.shape
        memory.append(np.zeros((window(policy, column), *shape), np.float32))
    return memory or [np.array(state) for state in policy.get_initial_state()]


def past(policy, column, history):
    """The newest entry of `history`, or the window of them that the model reads, padded with the first."""
    length = window(policy, column)
    return np.array(([history[0]] * length + history)[-length:]) if length else history[-1]


def flattened(action):
    if isinstance(action, dict):
        action = [action[key] for key in sorted(action)]
    if isinstance(action, (tuple, list)):
        return np.concatenate([np.ravel(flattened(member)) for member in action])
    return action


def compute(trainer, case, policy_id, obs, state, actions, rewards, **options):
    if case.is_evolution:
        action, extra = greedy.evolution_step(trainer, obs)
        return action, [], extra
    policy = trainer.get_policy(policy_id)
    if not case.config.get("_disable_action_flattening"):
        actions = [flattened(action) for action in actions]  # as the sampler fed them
    return (getattr(trainer, "compute_single_action", None) or trainer.compute_action)(
        obs,
        state=state,
        prev_action=past(policy, "prev_actions", actions),
        prev_reward=past(policy, "prev_rewards", rewards),
        policy_id=policy_id,
        full_fetch=True,
        **options,
        **({} if greedy.needs_help(case) else {"explore": False}),
    )


def action_wrapper(trainer, case):
    """The wrapper by which early `normalize_actions` rescaled actions outside the policy."""
    env = None if case.is_evolution or not hasattr(trainer, "workers") else trainer.workers
    env = getattr(env, "local_worker", lambda: None)()
    env = getattr(env, "env", None)
    return env if type(env).__name__ == "NormalizeActionWrapper" else None


def scaling_left_out(trainer, case):
    """The options that make `compute_single_action` scale as sampling does, where it did not by default."""
    if case.is_evolution or case.version < (1, 8):
        return {}
    unsquash, clip = trainer.config["normalize_actions"], trainer.config["clip_actions"]
    is_left_out = case.version < (1, 11) if unsquash else clip
    return {"unsquash_action": unsquash, "clip_action": clip} if is_left_out else {}


def record(trainer, case, policy_id, observation_space, action_space, rng):
    state = []
    if not case.is_evolution:
        if greedy.needs_help(case):
            greedy.stop_exploring(trainer.get_policy(policy_id))
        state = initial_state(trainer.get_policy(policy_id))
    columns, wrapper = defaultdict(list), action_wrapper(trainer, case)
    scaling = scaling_left_out(trainer, case)
    actions, rewards = [zeros(action_space)], [0.0]
    for _ in range(STEPS):
        obs = sample(observation_space, rng)
        add_row(columns, "obs", obs, observation_space)
        add_row(columns, "prev_action", actions[-1], action_space)
        add_row(columns, "prev_reward", np.float32(rewards[-1]))
        action, returned, extra = compute(trainer, case, policy_id, obs, state, actions, rewards)
        add_row(columns, "action", action, action_space)
        if wrapper:
            add_row(columns, "env_action", wrapper.action(np.array(action)), action_space)
        if scaling:
            scaled = compute(trainer, case, policy_id, obs, state, actions, rewards, **scaling)[0]
            add_row(columns, "env_action", scaled, action_space)
        logits = next((extra[key] for key in LOGITS_KEYS if extra.get(key) is not None), None)
        if logits is not None:
            add_row(columns, "logits", logits)
        if "vf_preds" in extra:
            add_row(columns, "value", extra["vf_preds"])
        for index, new in enumerate(np.array(entry) for entry in returned):
            add_row(columns, f"state_{index}", new)
            is_memory = np.ndim(state[index]) > new.ndim
            state[index] = np.concatenate([state[index][1:], new[None]]) if is_memory else new
        actions.append(action)
        rewards.append(float(np.float32(rng.uniform(-1, 1))))
    return {name: np.stack(rows) for name, rows in columns.items()}
