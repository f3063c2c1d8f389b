"""The time of a gradient step, beside RLlib's own LSTM module of the same size."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import rayvive
from benchmarks.table import Figure, Row

MINIBATCH, MAX_SEQ_LEN = 250, 20
SAME_SIZE = DefaultModelConfig(
    fcnet_hiddens=[32], use_lstm=True, lstm_cell_size=32, max_seq_len=MAX_SEQ_LEN, vf_share_layers=True
)
SEQUENCES = MINIBATCH // MAX_SEQ_LEN
STEPS_PER_TURN = 5


def rows(agent: rayvive.Agent, rounds: int, on_gpu: bool = False) -> Iterator[Row]:
    """The modules take turns, so that other work on the machine slows all alike."""
    config, timed = _config().learners(num_gpus_per_learner=int(on_gpu)), _gpu_seconds if on_gpu else _seconds
    algorithms = {
        "RLlib's own LSTM module": config.copy().rl_module(model_config=SAME_SIZE).build_algo(),
        "sigmoid gates": rayvive.rllib.build_algorithm(agent, config),
        "hard-sigmoid gates": rayvive.rllib.build_algorithm(_hard_gated(agent), config),
    }
    steps = [_gradient_step(algorithm) for algorithm in algorithms.values()]
    _warm_up, *turns = ([timed(step) for step in steps] for _ in range(rounds + 1))
    for algorithm in algorithms.values():
        algorithm.stop()
    inputs = f"{SEQUENCES} sequences of {MAX_SEQ_LEN}" + " on a GPU" * on_gpu
    for index, label in list(enumerate(algorithms))[1:]:
        seconds = statistics.median(turn[index] for turn in turns)
        ratio = statistics.median(turn[index] / turn[0] for turn in turns)
        yield Row(
            f"A gradient step, {label}", "Time over RLlib's own LSTM's", inputs, [Figure(ratio, seconds)], 1.2
        )


def _config() -> PPOConfig:
    """Each module gets RLlib's own learner."""
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0, num_envs_per_env_runner=10)
    return config.rl_module(model_config={"max_seq_len": MAX_SEQ_LEN}).debugging(seed=0)


def _hard_gated(agent: rayvive.Agent) -> rayvive.Policy:
    """As the Keras LSTM of TensorFlow 1 had them. torch's fused LSTM cannot run these."""
    spec = agent.policy().spec
    nodes = tuple(
        replace(node, op="HardSigmoid") if node.op == "Sigmoid" else node for node in spec.graph.nodes
    )
    assert any(node.op == "HardSigmoid" for node in nodes)
    return rayvive.Policy(replace(spec, graph=replace(spec.graph, nodes=nodes)))


def _gradient_step(algorithm: Any) -> Callable[[], Any]:
    """PPO's forward pass, loss, backward pass and Adam, on sequences that this algorithm has played."""
    learner = algorithm.learner_group._learner
    episodes = algorithm.env_runner.sample(num_timesteps=2 * MINIBATCH)
    batch = learner._learner_connector(rl_module=learner.module, batch={}, episodes=episodes, shared_data={})
    minibatch = tree.map_structure(lambda column: torch.as_tensor(column[:SEQUENCES]), batch)
    return lambda: learner._update(minibatch)


def _gpu_seconds(call: Callable[[], Any]) -> float:
    return _seconds(lambda: (call(), torch.cuda.synchronize()), time.perf_counter)


def _seconds(call: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    for _ in range(STEPS_PER_TURN):
        call()
    return (clock() - start) / STEPS_PER_TURN
