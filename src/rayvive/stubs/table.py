"""The one map from old import paths to stand-ins."""

from __future__ import annotations

from collections.abc import Mapping

Table = Mapping[str, Mapping[str, str]]
"""Old module -> name -> "module:attribute", which is imported only when the name is asked for."""


def served(home: str, names: str, *old_modules: str) -> Table:
    """Serve `names` from `home` in each of `old_modules`. A name is `Same` or `Old=ours`."""
    pairs = (name.partition("=") for name in names.split())
    targets = {old: f"{home}:{ours or old}" for old, _, ours in pairs}
    return dict.fromkeys(old_modules, targets)


def merged(*tables: Table) -> Table:
    """Later tables win."""
    result: dict[str, dict[str, str]] = {}
    for table in tables:
        for module, names in table.items():
            result.setdefault(module, {}).update(names)
    return result


def _rllib(home: str, names: str, old_modules: str) -> Table:
    paths = (f"ray.rllib.{module}" for module in old_modules.split())
    return served(f"rayvive.stubs.{home}" if home != "typing" else home, names, *paths)


def _aliases(target: str, names: str) -> str:
    return " ".join(f"{name}={target}" for name in names.split())


_MARKERS = _aliases(
    "marker",
    "PublicAPI DeveloperAPI ExperimentalAPI OldAPIStack Deprecated OverrideToImplementCustomLogic "
    "OverrideToImplementCustomLogic_CallToSuperRecommended",
)
_TYPE_NAMES = _aliases(
    "TypeName",
    "AgentID AlgorithmConfigDict EnvConfigDict EnvType GradInfoDict LocalOptimizer ModelConfigDict "
    "ModelGradients ModelInputDict ModelWeights MultiAgentDict PolicyID ResultDict SampleBatchType "
    "SpaceStruct TensorShape TensorStructType TensorType TrainerConfigDict ViewRequirementsDict",
)
_IMPORTERS = "try_import_tf try_import_tfp try_import_torch try_import_jax"
_TF_DIST, _TORCH_DIST = "models.tf.tf_action_dist", "models.torch.torch_action_dist"
_TF_RECURRENT = "models.tf.recurrent_tf_modelv2 models.tf.recurrent_net"
_TORCH_RECURRENT = "models.torch.recurrent_torch_model models.torch.recurrent_net"

TABLE = merged(
    served("rayvive.stubs.active_release", "__version__=VERSION", "ray"),
    served("rayvive.stubs.modelv2", "log_once", "ray.util", "ray.util.debug"),
    # Either framework
    _rllib("catalog", "ModelCatalog", "models models.catalog"),
    served("rayvive.stubs.active_release", "MODEL_DEFAULTS", "ray.rllib.models", "ray.rllib.models.catalog"),
    _rllib("modelv2", "ModelV2", "models models.modelv2 models.tf.tf_modelv2 models.torch.torch_modelv2"),
    _rllib("modelv2", "flatten", "models.model models.modelv2 models.tf.misc models.misc"),
    _rllib(
        "modelv2",
        "add_time_dimension",
        f"policy.rnn_sequencing models.lstm {_TF_RECURRENT} {_TORCH_RECURRENT}",
    ),
    _rllib("modelv2", "get_filter_config", "models.utils"),
    _rllib("modelv2", "_get_filter_config=get_filter_config", "models.tf.visionnet_v1"),
    _rllib("modelv2", "FLOAT_MIN FLOAT_MAX", "utils.torch_ops utils.torch_utils"),
    _rllib("modelv2", "SMALL_NUMBER LARGE_INTEGER", "utils utils.numpy"),
    _rllib(
        "preprocessors", "restore_original_dimensions _unpack_obs=unpack_obs", "models.model models.modelv2"
    ),
    _rllib("preprocessors", "get_preprocessor", "models.preprocessors"),
    _rllib("preprocessors", "Preprocessor", "models models.preprocessors"),
    _rllib(
        "preprocessors",
        _aliases("Preprocessor", "DictFlatteningPreprocessor TupleFlatteningPreprocessor OneHotPreprocessor"),
        "models.preprocessors",
    ),
    _rllib(
        "preprocessors",
        "flatten_space get_base_struct_from_space",
        "utils.space_utils utils.spaces.space_utils",
    ),
    _rllib("frameworks", _IMPORTERS, "utils utils.framework"),
    _rllib("frameworks", "get_activation_fn", "models.utils utils.framework models.tf.misc models.misc"),
    _rllib("frameworks", "get_initializer", "models.utils"),
    _rllib("modelv2", "SampleBatch DEFAULT_POLICY_ID", "policy.sample_batch evaluation.sample_batch"),
    served("rayvive.stubs.modelv2", "SampleBatch", "ray.rllib", "ray.rllib.evaluation"),
    served("rayvive.stubs.modelv2", "PublicAPI=marker DeveloperAPI=marker", "ray.util.annotations"),
    _rllib("modelv2", "ViewRequirement", "policy.view_requirement"),
    _rllib("modelv2", f"override {_MARKERS}", "utils utils.annotations"),
    _rllib("modelv2", "deprecation_warning Deprecated=marker", "utils.deprecation"),
    _rllib("modelv2", _TYPE_NAMES, "utils.typing utils.types"),
    _rllib("modelv2", _aliases("TypeName", "TensorType TensorStructType"), "utils.framework"),
    _rllib("typing", "Any Callable Dict List Optional Tuple Type Union", "utils.typing utils.types"),
    _rllib("preprocessors", "RepeatedValues", "models.repeated_values models.modelv2"),
    served(
        "rayvive.spaces.repeated",
        "Repeated",
        "ray.rllib.utils.spaces.repeated",
        "ray.rllib.models.extra_spaces",
    ),
    _rllib("modelv2", "ActionDistribution", f"models models.action_dist {_TF_DIST} {_TORCH_DIST}"),
    _rllib("modelv2", "MultiActionDistribution", f"models.action_dist {_TF_DIST}"),
    _rllib("modelv2", "TorchMultiActionDistribution=MultiActionDistribution", _TORCH_DIST),
    _rllib("modelv2", "TupleActions", "utils.tuple_actions policy.policy"),
    # TensorFlow
    _rllib(
        "tf_models",
        "TFActionDistribution Categorical MultiCategorical DiagGaussian Deterministic",
        _TF_DIST,
    ),
    _rllib("tf_models", "TFModelV2", f"models.tf models.tf.tf_modelv2 {_TF_RECURRENT}"),
    _rllib("tf_models", "RecurrentNetwork RecurrentTFModelV2=RecurrentNetwork", f"models.tf {_TF_RECURRENT}"),
    _rllib(
        "tf_models",
        "DistributionalQTFModel DistributionalQModel=DistributionalQTFModel",
        "agents.dqn.distributional_q_model agents.dqn.distributional_q_tf_model "
        "algorithms.dqn.distributional_q_tf_model",
    ),
    _rllib("tf_models", "Model", "models models.model"),
    _rllib("tf_models", "FullyConnectedNetwork", "models models.tf.fcnet_v1 models.fcnet"),
    _rllib("tf_models", "VisionNetwork", "models models.tf.visionnet_v1 models.visionnet"),
    _rllib("tf_networks", "FullyConnectedNetwork", "models.tf models.tf.fcnet_v2 models.tf.fcnet"),
    _rllib("tf_networks", "VisionNetwork", "models.tf models.tf.visionnet_v2 models.tf.visionnet"),
    _rllib("tf_networks", "ComplexInputNetwork", "models.tf.complex_input_net"),
    _rllib("tf_models", "normc_initializer linear conv2d", "models.tf.misc models.misc"),
    _rllib("tf_models", "one_hot flatten_inputs_to_1d_tensor", "utils.tf_ops utils.tf_utils"),
    _rllib("tf_networks", "LSTMWrapper", "models.tf.recurrent_net"),
    # torch
    _rllib("torch_models", "TorchModelV2", f"models.torch models.torch.torch_modelv2 {_TORCH_RECURRENT}"),
    _rllib("torch_models", "RecurrentNetwork RecurrentTorchModel", f"models.torch {_TORCH_RECURRENT}"),
    _rllib("torch_models", "DQNTorchModel", "agents.dqn.dqn_torch_model algorithms.dqn.dqn_torch_model"),
    _rllib("torch_networks", "FullyConnectedNetwork", "models.torch models.torch.fcnet"),
    _rllib("torch_networks", "VisionNetwork", "models.torch models.torch.visionnet"),
    _rllib("torch_networks", "ComplexInputNetwork", "models.torch.complex_input_net"),
    _rllib(
        "torch_models",
        "SlimFC SlimConv2d AppendBiasLayer Reshape normc_initializer same_padding valid_padding",
        "models.torch.misc",
    ),
    _rllib(
        "torch_models",
        "one_hot sequence_mask convert_to_torch_tensor flatten_inputs_to_1d_tensor",
        "utils.torch_ops utils.torch_utils",
    ),
    _rllib("torch_networks", "LSTMWrapper", "models.torch.recurrent_net"),
    _rllib(
        "torch_models",
        "TorchDistributionWrapper TorchCategorical TorchMultiCategorical TorchDiagGaussian "
        "TorchSquashedGaussian TorchBeta TorchDirichlet TorchDeterministic",
        _TORCH_DIST,
    ),
    # The new API stack
    _rllib("modelv2", "Columns", "core core.columns"),
    _rllib("modelv2", "DEFAULT_MODULE_ID=DEFAULT_POLICY_ID", "core"),
    _rllib("rl_module", "RLModule RLModuleConfig", "core.rl_module core.rl_module.rl_module"),
    _rllib("rl_module", "TorchRLModule", "core.rl_module.torch core.rl_module.torch.torch_rl_module"),
    _rllib(
        "rl_module",
        "ValueFunctionAPI InferenceOnlyAPI TargetNetworkAPI SelfSupervisedLossAPI",
        "core.rl_module.apis core.rl_module.apis.value_function_api core.rl_module.apis.inference_only_api "
        "core.rl_module.apis.target_network_api",
    ),
    _rllib("rl_models", "ENCODER_OUT ACTOR CRITIC Encoder Model", "core.models.base"),
    _rllib("rl_models", "TorchModel", "core.models.torch.base"),
    _rllib("rl_models", "TorchMLP TorchCNN", "core.models.torch.primitives"),
    _rllib("rl_models", "TorchActorCriticEncoder", "core.models.torch.encoder"),
    _rllib(
        "rl_models",
        "ModelConfig MLPEncoderConfig CNNEncoderConfig RecurrentEncoderConfig ActorCriticEncoderConfig "
        "MLPHeadConfig FreeLogStdMLPHeadConfig",
        "core.models.configs",
    ),
    _rllib("rl_ppo", "Catalog", "core.models.catalog"),
    _rllib("rl_ppo", "PPOCatalog _check_if_diag_gaussian=is_diag_gaussian", "algorithms.ppo.ppo_catalog"),
    _rllib(
        "rl_ppo",
        _aliases("PPORLModule", "PPORLModule DefaultPPORLModule"),
        "algorithms.ppo.ppo_rl_module algorithms.ppo.default_ppo_rl_module",
    ),
    _rllib(
        "rl_ppo",
        _aliases("PPOTorchRLModule", "PPOTorchRLModule DefaultPPOTorchRLModule"),
        "algorithms.ppo.torch.ppo_torch_rl_module algorithms.ppo.torch.default_ppo_torch_rl_module",
    ),
    _rllib(
        "rl_ppo",
        _aliases("PPOTorchRLModule", "APPOTorchRLModule DefaultAPPOTorchRLModule"),
        "algorithms.appo.torch.appo_torch_rl_module algorithms.appo.torch.default_appo_torch_rl_module",
    ),
    _rllib("rl_ppo", "ActionMaskingTorchRLModule", "examples.rl_modules.classes.action_masking_rlm"),
    _rllib("rl_module", "Distribution", "models.distributions core.distribution.distribution"),
    _rllib(
        "rl_module",
        "TorchDistribution TorchCategorical TorchMultiCategorical TorchDiagGaussian TorchDeterministic "
        "TorchMultiDistribution",
        "models.torch.torch_distributions core.distribution.torch.torch_distribution",
    ),
)

_TRAINING_IN_RAY = """
    actor air cloudpickle cluster_utils exceptions experimental get get_actor init is_initialized put remote
    serve shutdown train tune util wait
"""
_TRAINING_IN_RLLIB = """
    agents algorithms contrib env evaluation examples execution offline optimizers
    callbacks connectors core rollout tests train
    BaseEnv MultiAgentEnv Policy RolloutWorker TFPolicy TorchPolicy
    models.ActionDistribution models.action_dist models.tf.tf_action_dist models.torch.torch_action_dist
    models.extra_spaces models.repeated_values models.tf.attention_net models.torch.attention_net
    models.tf.layers models.torch.modules models.tf.lstm_v1
    policy.Policy policy.TFPolicy policy.TorchPolicy policy.dynamic_tf_policy policy.dynamic_tf_policy_v2
    policy.eager_tf_policy policy.policy policy.policy_template policy.tf_mixins policy.tf_policy
    policy.tf_policy_template policy.torch_mixins policy.torch_policy policy.torch_policy_template
    policy.torch_policy_v2 policy.sample_batch.MultiAgentBatch
    utils.deep_update utils.error utils.explained_variance utils.exploration utils.filter utils.merge_dicts
    utils.metrics utils.schedules utils.test_utils
    utils.tf_ops utils.tf_utils utils.torch_ops utils.torch_utils
    utils.add_mixins utils.check utils.compression utils.debug utils.from_config utils.images utils.memory
    utils.policy utils.pre_checks utils.replay_buffers utils.seed utils.sgd utils.spaces utils.threading
    utils.timer utils.tuple_actions utils.check_env utils.checkpoints utils.numpy models.preprocessors
"""

GYM_SPACES = merged(
    served("rayvive.envs.old_spaces", "Box", "gym.spaces", "gym.spaces.box"),
    served("rayvive.envs.old_spaces", "MultiDiscrete", "gym.spaces", "gym.spaces.multi_discrete"),
    served("rayvive.envs.old_spaces", "Dict", "gym.spaces", "gym.spaces.dict", "gym.spaces.dict_space"),
)
"""Served only where gymnasium stands in for gym."""

TRAINING_PACKAGES = (
    *(f"ray.{name}" for name in _TRAINING_IN_RAY.split()),
    *(f"ray.rllib.{name}" for name in _TRAINING_IN_RLLIB.split()),
)
"""Model files often import from these too. A name that `TABLE` lacks there fails only when used."""
