"""The catalog and default module of PPO, APPO and IMPALA, and RLlib's example of action masking."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch

from rayvive.stubs import active_release
from rayvive.stubs import rl_models as models
from rayvive.stubs.modelv2 import FLOAT_MIN, Columns, get_filter_config
from rayvive.stubs.preprocessors import kind_of
from rayvive.stubs.rl_models import ACTOR, CRITIC, ENCODER_OUT
from rayvive.stubs.rl_module import (
    InferenceOnlyAPI,
    RLModule,
    TorchDiagGaussian,
    TorchRLModule,
    ValueFunctionAPI,
    distribution_for,
)

_DEFAULTS = {
    "fcnet_hiddens": (256, 256),
    "fcnet_activation": "tanh",
    "conv_filters": None,
    "conv_activation": "relu",
    "head_fcnet_hiddens": (),
    "head_fcnet_activation": "relu",
    "free_log_std": False,
    "log_std_clip_param": 20.0,
    "vf_share_layers": True,
    "use_lstm": False,
    "max_seq_len": 20,
    "lstm_cell_size": 256,
    "lstm_use_prev_action": False,
    "lstm_use_prev_reward": False,
} | {
    f"{part}_{weight}_initializer{ending}": None
    for part in ("fcnet", "conv", "head_fcnet", "lstm")
    for weight in ("kernel", "bias")
    for ending in ("", "_kwargs")
}


def _with_defaults(config: Any) -> Any:
    if dataclasses.is_dataclass(config):
        config = vars(config)
    defaults: Any = (
        _DEFAULTS if active_release.current().has_default_model_config else active_release.MODEL_DEFAULTS
    )
    return {**defaults, **config}


class Catalog:
    """Chooses a module's encoder and action distribution from its spaces and model config."""

    def __init__(
        self, observation_space: Any, action_space: Any, model_config_dict: Any, view_requirements: Any = None
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._model_config_dict = _with_defaults(model_config_dict)
        self._determine_components_hook()

    def _determine_components_hook(self) -> None:
        self._encoder_config = self._get_encoder_config(
            observation_space=self.observation_space,
            action_space=self.action_space,
            model_config_dict=self._model_config_dict,
        )
        self._action_dist_class_fn = functools.partial(
            self._get_dist_cls_from_action_space, action_space=self.action_space
        )
        self.latent_dims = self._encoder_config.output_dims

    @property
    def latent_dims(self) -> Any:
        return self._latent_dims

    @latent_dims.setter
    def latent_dims(self, value: Any) -> None:
        self._latent_dims = value

    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: Any, action_space: Any = None, **views: Any
    ) -> Any:
        config, shape = _with_defaults(model_config_dict), observation_space.shape
        if config["use_lstm"]:
            tokenizer = cls.get_tokenizer_config(observation_space, config)
            return models.RecurrentEncoderConfig(
                shape, hidden_dim=config["lstm_cell_size"], num_layers=1, tokenizer_config=tokenizer
            )
        if kind_of(observation_space) != "Box" or len(shape) not in (1, 3):
            raise ValueError(f"RLlib's catalog has no encoder for {observation_space}")
        if len(shape) == 3:
            filters = config["conv_filters"] or get_filter_config(shape)
            return models.CNNEncoderConfig(
                shape, cnn_filter_specifiers=filters, cnn_activation=config["conv_activation"]
            )
        is_normed, sizes = _is_normed(config, "fcnet"), list(config["fcnet_hiddens"])
        if not active_release.current().has_default_model_config and config.get("encoder_latent_dim"):
            sizes.append(config["encoder_latent_dim"])
        return models.MLPEncoderConfig(
            shape,
            hidden_layer_dims=sizes[:-1],
            hidden_layer_activation=config["fcnet_activation"],
            hidden_layer_use_layernorm=is_normed,
            output_layer_dim=sizes[-1],
            output_layer_activation=config["fcnet_activation"],
            output_layer_use_layernorm=is_normed,
        )

    @classmethod
    def get_tokenizer_config(cls, observation_space: Any, model_config_dict: Any, *views: Any) -> Any:
        without_lstm = {**model_config_dict, "use_lstm": False}
        return cls._get_encoder_config(observation_space=observation_space, model_config_dict=without_lstm)

    @classmethod
    def _get_dist_cls_from_action_space(cls, action_space: Any, *, framework: Any = None) -> Any:
        return distribution_for(action_space, cls._get_dist_cls_from_action_space)

    def build_encoder(self, framework: str) -> Any:
        return self._encoder_config.build(framework=framework)

    def get_action_dist_cls(self, framework: str) -> Any:
        return self._action_dist_class_fn(framework=framework)


def _is_normed(config: Any, part: str) -> bool:
    return bool(config.get(f"{part}_use_layernorm")) and active_release.current().modules_act_in_eval_mode


def is_diag_gaussian(action_distribution_cls: Any, framework: str, no_error: bool = False) -> bool:
    """Return whether a distribution class is a diagonal Gaussian."""
    return issubclass(action_distribution_cls, TorchDiagGaussian)


class PPOCatalog(Catalog):
    """Builds PPO's encoders, policy head and value head."""

    def __init__(self, observation_space: Any, action_space: Any, model_config_dict: Any) -> None:
        super().__init__(observation_space, action_space, model_config_dict)
        config = self._model_config_dict
        self.actor_critic_encoder_config = models.ActorCriticEncoderConfig(
            base_encoder_config=self._encoder_config, shared=config["vf_share_layers"]
        )
        head = "head_fcnet" if active_release.current().has_default_model_config else "post_fcnet"
        self.pi_and_vf_head_hiddens = config[f"{head}_hiddens"]
        self.pi_and_vf_head_activation = config[f"{head}_activation"]
        self.vf_head_config = self._head(models.MLPHeadConfig, 1)

    def _head(self, kind: Any, size: int, **settings: Any) -> Any:
        return kind(
            self.latent_dims,
            hidden_layer_dims=self.pi_and_vf_head_hiddens,
            hidden_layer_activation=self.pi_and_vf_head_activation,
            hidden_layer_use_layernorm=_is_normed(self._model_config_dict, "head_fcnet"),
            output_layer_dim=size,
            **settings,
        )

    def build_actor_critic_encoder(self, framework: str) -> Any:
        return self.actor_critic_encoder_config.build(framework=framework)

    def build_pi_head(self, framework: str) -> Any:
        config, distribution = self._model_config_dict, self.get_action_dist_cls(framework=framework)
        self.pi_head_config = self._head(
            models.FreeLogStdMLPHeadConfig if config["free_log_std"] else models.MLPHeadConfig,
            distribution.required_input_dim(space=self.action_space, model_config=config),
            clip_log_std=issubclass(distribution, TorchDiagGaussian)
            and active_release.current().clips_log_std,
        )
        return self.pi_head_config.build(framework=framework)

    def build_vf_head(self, framework: str) -> Any:
        return self.vf_head_config.build(framework=framework)


class PPORLModule(RLModule, InferenceOnlyAPI, ValueFunctionAPI):
    """The layers of PPO's default module."""

    def setup(self) -> None:
        self.encoder = self.catalog.build_actor_critic_encoder(framework=self.framework)
        self.pi = self.catalog.build_pi_head(framework=self.framework)
        self.vf = self.catalog.build_vf_head(framework=self.framework)

    def get_initial_state(self) -> Any:
        return self.encoder.get_initial_state() if hasattr(self.encoder, "get_initial_state") else {}

    def get_non_inference_attributes(self) -> list[str]:
        return ["vf", "encoder.critic_encoder"]


class PPOTorchRLModule(TorchRLModule, PPORLModule):
    """PPO's default module in torch."""

    def __init__(self, *args: Any, catalog_class: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, catalog_class=catalog_class or PPOCatalog, **kwargs)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        outputs = PPOTorchRLModule._forward_train(self, batch)
        del outputs[Columns.EMBEDDINGS]
        return outputs

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        encoded = self.encoder(batch)
        features = encoded[ENCODER_OUT]
        outputs = {
            Columns.ACTION_DIST_INPUTS: self.pi(features[ACTOR]),
            Columns.EMBEDDINGS: features.get(CRITIC),
        }
        return outputs | {key: value for key, value in encoded.items() if key == Columns.STATE_OUT}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Any:
        if embeddings is None and hasattr(self.encoder, "critic_encoder"):
            own = {Columns.STATE_IN: batch[Columns.STATE_IN][CRITIC]} if self.is_stateful() else {}
            embeddings = self.encoder.critic_encoder({**batch, **own})[ENCODER_OUT]
        elif embeddings is None:
            embeddings = self.encoder(batch)[ENCODER_OUT][CRITIC]
        return self.vf(embeddings).squeeze(-1)


class ActionMaskingTorchRLModule(PPOTorchRLModule):
    """RLlib's example module for a Dict of `action_mask` and `observations`."""

    def __init__(self, *, observation_space: Any, **kwargs: Any) -> None:
        self.observation_space_with_mask = observation_space
        super().__init__(observation_space=observation_space["observations"], **kwargs)
        self.observation_space = observation_space

    def _preprocess_batch(self, batch: dict[str, Any], **kwargs: Any) -> tuple[Any, Any]:
        mask, batch[Columns.OBS] = (batch[Columns.OBS][key] for key in ("action_mask", "observations"))
        return mask, batch

    def _mask_action_logits(self, batch: dict[str, Any], action_mask: Any) -> Any:
        batch[Columns.ACTION_DIST_INPUTS] += torch.log(action_mask).clamp(min=FLOAT_MIN)
        return batch

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> Any:
        mask, batch = self._preprocess_batch(batch)
        return self._mask_action_logits(super()._forward_inference(batch, **kwargs), mask)

    _forward_exploration = _forward_inference

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Any:
        is_masked = isinstance(batch[Columns.OBS], dict)
        return super().compute_values(self._preprocess_batch(batch)[1] if is_masked else batch, embeddings)
