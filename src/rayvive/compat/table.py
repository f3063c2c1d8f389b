"""The old names that scripts import, beyond those of model files."""

from __future__ import annotations

from rayvive.releases.algorithms import REPRODUCED, Algorithm
from rayvive.stubs.table import Table, merged, served

CLASSIC_ENVIRONMENTS = {
    "AcrobotEnv": "acrobot",
    "CartPoleEnv": "cartpole",
    "Continuous_MountainCarEnv": "continuous_mountain_car",
    "MountainCarEnv": "mountain_car",
    "PendulumEnv": "pendulum",
}
# The wrappers of gym, and of gymnasium before 1.0, by module. "Old=New" where the name has changed.
_REWRITTEN_WRAPPERS = {
    "frame_stack": "FrameStack",
    "gray_scale_observation": "GrayScaleObservation",
    "resize_observation": "ResizeObservation",
    "transform_observation": "TransformObservation",
    "transform_reward": "TransformReward",
}
_KEPT_WRAPPERS = {
    "clip_action": "ClipAction",
    "filter_observation": "FilterObservation",
    "flatten_observation": "FlattenObservation",
    "normalize": "NormalizeObservation NormalizeReward",
    "record_episode_statistics": "RecordEpisodeStatistics",
    "rescale_action": "RescaleAction",
    "time_aware_observation": "TimeAwareObservation",
}
_GYMNASIUM_ONLY = {
    "autoreset": "AutoResetWrapper=Autoreset",
    "record_video": "RecordVideo",
    "time_limit": "TimeLimit",
}


def _ours(module: str, names: str, old_modules: str) -> Table:
    return served(f"rayvive.{module}", names, *old_modules.split())


def _under_both(modules: str) -> str:
    return " ".join(
        f"ray.rllib.{home}.{name}" for home in ("agents", "algorithms") for name in modules.split()
    )


def _aliases(target: str, names: str) -> str:
    return " ".join(f"{name}={target}" for name in names.split())


def _trainer(algorithm: Algorithm) -> Table:
    name, spellings, modules = algorithm.name, algorithm.class_names, algorithm.modules
    names = [_aliases(name, f"{start} {start}Trainer {start}Agent") for start in spellings]
    names += [f"{start}Config={name}Config" for start in spellings]
    names.append(f"{name}_DEFAULT_CONFIG={name}._default_config")
    # An algorithm in another's package is exported by that package too, but has no say in its defaults.
    hosts = " ".join(module.partition(".")[0] for module in modules.split())
    return merged(
        _ours("compat.algorithms", " ".join(names), _under_both(f"{modules} {hosts}")),
        _ours("compat.algorithms", f"DEFAULT_CONFIG={name}._default_config", _under_both(modules)),
    )


def _policy(prefix: str, stem: str) -> Table:
    names = " ".join(
        prefix + end for end in ("TFPolicy", "TF1Policy", "TF2Policy", "TorchPolicy", "PolicyGraph")
    )
    modules = [stem + end for end in ("_policy", "_tf_policy", "_torch_policy", "_policy_graph")]
    return _ours("compat.algorithms", names, _under_both(" ".join([stem.partition(".")[0], *modules])))


GYM_TABLE = merged(
    _ours(
        "envs.old_gym",
        "Env GoalEnv=Env Wrapper ObservationWrapper RewardWrapper ActionWrapper",
        "gym gym.core",
    ),
    _ours("envs.old_gym", "TimeLimit", "gym.wrappers gym.wrappers.time_limit"),
    _ours("envs.old_gym", "np_random create_seed hash_seed RandomNumberGenerator", "gym.utils.seeding"),
    _ours("envs.old_gym", "set_level=ignore info=ignore debug=ignore", "gym.logger"),
    served("logging", "DEBUG INFO WARN ERROR DISABLED=CRITICAL", "gym.logger"),
    *(
        _ours("envs.old_gym", name, f"gym.envs.classic_control gym.envs.classic_control.{module}")
        for name, module in CLASSIC_ENVIRONMENTS.items()
    ),
    *(
        served("rayvive.envs.old_spaces", kind, f"gym.spaces.{module}", f"gym.spaces.{module}_space")
        for kind, module in {"Discrete": "discrete", "MultiBinary": "multi_binary", "Tuple": "tuple"}.items()
    ),
    *(
        _ours("envs.old_wrappers", names, f"gym.wrappers gym.wrappers.{module}")
        for module, names in {**_REWRITTEN_WRAPPERS, **_KEPT_WRAPPERS}.items()
    ),
    _ours("envs.old_wrappers", "Monitor=recorder RecordVideo=recorder", "gym.wrappers gym.wrappers.monitor"),
    _ours("envs.old_wrappers", "rendering=recorder", "gym.envs.classic_control"),
    _ours(
        "envs.old_wrappers",
        "VideoRecorder=recorder",
        "gym.wrappers.monitoring.video_recorder gymnasium.wrappers.monitoring.video_recorder",
    ),
    *(
        served(home, names, "gymnasium.wrappers", f"gymnasium.wrappers.{module}")
        for home, wrappers in (
            ("rayvive.envs.old_gymnasium", {**_REWRITTEN_WRAPPERS, "compatibility": "EnvCompatibility"}),
            ("gymnasium.wrappers", {**_KEPT_WRAPPERS, **_GYMNASIUM_ONLY}),
        )
        for module, names in wrappers.items()
    ),
    _ours("envs.gym_registry", "registry", "gym.envs gym.envs.registration"),
    _ours("envs.gym_registry", "make register", "gym gym.envs gym.envs.registration"),
)

_TRAINERS = "ray.rllib.agents ray.rllib.algorithms " + _under_both("trainer algorithm agent")
_PICKLERS = "ray.cloudpickle ray.cloudpickle.cloudpickle ray.cloudpickle.cloudpickle_fast"
_MODULES = "ray.rllib.core.rl_module"
_SPACE_UTILS = "ray.rllib.utils.space_utils ray.rllib.utils.spaces.space_utils"

SCRIPT_TABLE = merged(
    _ours(
        "compat.training",
        "init is_initialized shutdown get_gpu_ids put=identity get=get_object remote",
        "ray",
    ),
    # Trainers
    *(_trainer(algorithm) for algorithm in REPRODUCED.values()),
    _ours("compat.trainer", f"{_aliases('Trainer', 'Trainer Algorithm Agent')}", _TRAINERS),
    _ours("compat.trainer", "COMMON_CONFIG=Trainer._default_config", _TRAINERS),
    _ours("compat.algorithms", "with_common_config get_agent_class", _TRAINERS),
    _ours(
        "compat.algorithms",
        _aliases("get_agent_class", "get_agent_class get_trainer_class get_algorithm_class"),
        _under_both("registry"),
    ),
    _ours(
        "compat.algorithms",
        "get_trainable_cls=get_agent_class register_trainable",
        "ray.tune ray.tune.registry",
    ),
    _ours(
        "compat.config",
        "AlgorithmConfig TrainerConfig=AlgorithmConfig",
        "ray.rllib.algorithms " + _under_both("algorithm_config trainer_config"),
    ),
    served(
        "builtins",
        "TorchCompileWhatToCompile=str",
        "ray.rllib.algorithms.algorithm_config",
        "ray.rllib.core.learner.learner",
    ),
    _ours("compat.worker", "WorkerSet", "ray.rllib.evaluation.worker_set"),
    _ours(
        "compat.worker", "RolloutWorker", "ray.rllib ray.rllib.evaluation ray.rllib.evaluation.rollout_worker"
    ),
    # Policies
    *(
        _policy(prefix, stem)
        for each in REPRODUCED.values()
        for prefix, stem in each.policy_modules.items()
        if stem
    ),
    _ours("compat.policy", "Policy", "ray.rllib ray.rllib.policy ray.rllib.policy.policy"),
    _ours("compat.policy", "RandomPolicy", "ray.rllib.examples.policy.random_policy"),
    _ours("compat.policy", "PolicySpec", "ray.rllib.policy.policy"),
    _ours(
        "compat.policy",
        "PolicyGraph=Policy",
        "ray.rllib ray.rllib.evaluation ray.rllib.evaluation.policy_graph",
    ),
    _ours(
        "compat.connectors",
        "NoFilter MeanStdFilter ConcurrentMeanStdFilter=MeanStdFilter RunningStat",
        "ray.rllib.utils.filter",
    ),
    _ours(
        "compat.actions",
        "clip_action unsquash_action normalize_action flatten_to_single_ndarray",
        _SPACE_UTILS,
    ),
    _ours("compat.actions", "clip_action", "ray.rllib.policy.policy ray.rllib.evaluation.sampler"),
    _ours("compat.actions", "_flatten_action=flatten_to_single_ndarray", "ray.rllib.evaluation.episode"),
    _ours("compat.actions", "softmax convert_to_numpy", "ray.rllib.utils ray.rllib.utils.numpy"),
    # Environments
    _ours("envs.tune_registry", "register_env", "ray.tune ray.tune.registry"),
    _ours(
        "envs.tune_registry",
        "_global_registry=registry ENV_CREATOR RLLIB_MODEL TRAINABLE_CLASS",
        "ray.tune.registry",
    ),
    _ours("envs.multi_agent", "MultiAgentEnv", "ray.rllib ray.rllib.env ray.rllib.env.multi_agent_env"),
    _ours("envs.multi_agent", "make_multi_agent", "ray.rllib.env.multi_agent_env"),
    _ours(
        "envs.multi_agent",
        "PettingZooEnv ParallelPettingZooEnv",
        "ray.rllib.env ray.rllib.env.pettingzoo_env ray.rllib.env.wrappers.pettingzoo_env",
    ),
    _ours(
        "envs.atari",
        "is_atari wrap_deepmind get_wrapper_by_cls MonitorEnv NoopResetEnv FireResetEnv EpisodicLifeEnv "
        "MaxAndSkipEnv ClipRewardEnv WarpFrame FrameStack ScaledFloatFrame",
        "ray.rllib.env.atari_wrappers ray.rllib.env.wrappers.atari_wrappers",
    ),
    _ours(
        "envs.old_gym",
        "RandomEnv",
        "ray.rllib.examples.env.random_env ray.rllib.examples.envs.classes.random_env",
    ),
    _ours("envs.tune_registry", "EnvContext", "ray.rllib.env ray.rllib.env.env_context"),
    _ours("envs.tune_registry", "_DUMMY_AGENT_ID=DUMMY_AGENT_ID", "ray.rllib.env.base_env"),
    _ours("compat.training", "BaseEnv", "ray.rllib ray.rllib.env ray.rllib.env.base_env"),
    _ours("compat.training", "ExternalEnv VectorEnv", "ray.rllib ray.rllib.env"),
    # Configs, and the objects that they hold
    *(
        _ours("compat.training", name, f"ray.rllib.{module}")
        for name, module in {
            "LearnerHPs": "core.learner.learner",
            "PPOLearnerHPs": "algorithms.ppo.ppo_learner_config",
            "SingleAgentRLModuleSpec": "core.rl_module.rl_module",
            "MultiAgentRLModuleSpec": "core.rl_module.marl_module",
        }.items()
    ),
    _ours(
        "compat.config",
        "merge_dicts deep_update",
        "ray.rllib.utils ray.tune.util ray.tune.utils ray.tune.utils.util",
    ),
    _ours(
        "compat.training",
        "function=identity sample_from=identity grid_search run run_experiments=run",
        "ray.tune",
    ),
    _ours("compat.training", "function=Function sample_from=SampleFrom", "ray.tune.sample"),
    served("pickle", "load loads", *_PICKLERS.split()),
    _ours(
        "compat.pickles.old_pickles",
        "dump dumps _builtin_type=builtin_type subimport dynamic_subimport=subimport "
        "_numpy_frombuffer=numpy_frombuffer _make_skel_func=make_skeleton_function "
        "_make_function=make_function "
        "_make_cell=make_cell _make_empty_cell=make_empty_cell _empty_cell_value=EmptyCell "
        f"_make_skeleton_class=make_class {_aliases('fill_function', '_fill_function _function_setstate')} "
        + _aliases("fill_class", "_rehydrate_skeleton_class _class_setstate"),
        _PICKLERS,
    ),
    served(
        "cloudpickle.cloudpickle",
        "_make_skeleton_enum _make_typevar _make_dict_keys _make_dict_values _make_dict_items",
        *_PICKLERS.split(),
    ),
    _ours("compat.config", "NotProvided", "ray.rllib.utils.from_config"),
    # The new API stack. Importing any of these lends `from_checkpoint` to the base class.
    _ours("compat.rl_module", "RLModule", f"{_MODULES} {_MODULES}.rl_module"),
    _ours("compat.rl_module", "TorchRLModule", f"{_MODULES}.torch {_MODULES}.torch.torch_rl_module"),
    _ours(
        "compat.rl_module",
        "PPOTorchRLModule DefaultPPOTorchRLModule=PPOTorchRLModule",
        "ray.rllib.algorithms.ppo.torch.ppo_torch_rl_module "
        "ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module",
    ),
    _ours(
        "compat.rl_module",
        "MultiRLModule MultiAgentRLModule=MultiRLModule",
        f"{_MODULES} {_MODULES}.multi_rl_module {_MODULES}.marl_module",
    ),
    _ours("compat.training", "DefaultModelConfig", f"{_MODULES}.default_model_config"),
    _ours("compat.training", "RLModuleSpec", f"{_MODULES} {_MODULES}.rl_module"),
    _ours("compat.training", "MultiRLModuleSpec", f"{_MODULES} {_MODULES}.multi_rl_module"),
    # Connectors
    _ours(
        "compat.connectors",
        "AgentConnectorDataType ActionConnectorDataType AgentConnectorsOutput",
        "ray.rllib.utils.typing",
    ),
    _ours("compat.connectors", "local_policy_inference", "ray.rllib.utils.policy"),
    _ours("compat.connectors", "ObsPreprocessorConnector", "ray.rllib.connectors.agent.obs_preproc"),
    _ours(
        "compat.connectors",
        "MeanStdObservationFilterAgentConnector",
        "ray.rllib.connectors.agent.mean_std_filter",
    ),
    # Playing, and finding what to play
    _ours(
        "compat.rollout",
        "create_parser run rollout keep_going RolloutSaver DefaultMapping default_policy_agent_mapping",
        "ray.rllib.rollout ray.rllib.evaluate",
    ),
    _ours("compat.rollout", "main", "ray.rllib.rollout.__main__ ray.rllib.evaluate.__main__"),
    _ours(
        "compat.analysis",
        "Analysis ExperimentAnalysis",
        "ray.tune ray.tune.analysis ray.tune.analysis.experiment_analysis",
    ),
    _ours("compat.analysis", "ResultGrid", "ray.tune ray.tune.result_grid"),
    _ours("compat.analysis", "Checkpoint", "ray.air ray.air.checkpoint ray.train ray.tune ray.ml.checkpoint"),
    _ours("compat.analysis", "Result=Trial", "ray.air ray.air.result ray.train ray.tune"),
    _ours(
        "compat.analysis",
        "TrainableUtil",
        "ray.tune.trainable ray.tune.trainable.util ray.tune.utils.trainable",
    ),
    _ours("compat.saved_settings", "get_checkpoint_info", "ray.rllib.utils.checkpoints"),
    _ours("compat.network", "ExportFormat", "ray.tune.trial ray.tune.experiment.trial"),
    # What a training script sets up as it is imported
    _ours("compat.training", _aliases("Described", "choice uniform quniform loguniform randint"), "ray.tune"),
    _ours("compat.training", "TuneConfig", "ray.tune"),
    _ours(
        "compat.training",
        "RunConfig CheckpointConfig FailureConfig",
        "ray.air ray.air.config ray.train ray.tune",
    ),
    _ours("compat.training", "Tuner", "ray.tune ray.tune.tuner"),
    # Callbacks and logging
    _ours(
        "compat.callbacks",
        "DefaultCallbacks MultiCallbacks make_multi_callbacks=MultiCallbacks",
        _under_both("callbacks"),
    ),
    _ours("compat.training", "DEFAULT_RESULTS_DIR", "ray.tune.result"),
    _ours(
        "compat.training",
        "pretty_print "
        + _aliases("Logger", "Logger UnifiedLogger NoopLogger JsonLogger CSVLogger TBXLogger"),
        "ray.tune.logger",
    ),
)
