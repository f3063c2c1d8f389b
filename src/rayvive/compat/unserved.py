"""The public members of Trainer and Policy that are not inference. Each says what to use in its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from rayvive.errors import RayviveError
from rayvive.stubs import active_release
from rayvive.stubs.active_release import real_stack_advice
from rayvive.stubs.inert import Inert

Class = TypeVar("Class", bound=type)

TRAINING = (
    "rayvive serves the old API for inference only. To train on from these weights, fine-tune on today's "
    "RLlib with rayvive.rllib.build_algorithm (docs/fine-tuning.md)."
)
_SAVING = (
    "rayvive writes no checkpoint of old Ray. get_state() has the weights, `rayvive convert` stores "
    "an agent, and export_policy_model() writes its network."
)
_IMPORTING = "the network is not a Keras model here. Read the file, and pass set_weights() its arrays."
_GRAPH = (
    "the network is a traced graph, with no session and no variables. compute_actions() returns its outputs, "
    "and get_weights() its weights."
)
_MODULES = "a module of the new API stack cannot be added or changed here. get_module() returns one."
_EXPLORING = "a policy explores as at the end of its schedule. Pass explore=True or explore=False."

# The reason, the methods, and the other attributes.
OF_TRAINER = (
    (
        TRAINING,
        """collect_metrics default_resource_request evaluate_offline execution_plan get_auto_filled_metrics
        log_result reset resource_help restore_env_runners restore_offline_eval_runners restore_workers step
        step_attempt train train_buffered training_step try_recover_from_step_attempt
        build_config on_worker_failures update_resources""",
        """evaluation_dataset learner_group local_replay_buffer metrics offline_data offline_eval_runner_group
        optimizer remote_requests_in_flight reward_estimators train_exec_impl trial_resources state
        failures sampled trained time_start init_agent_steps_sampled init_agent_steps_trained
        init_env_steps_sampled init_env_steps_trained""",
    ),
    (
        _SAVING,
        """delete_checkpoint export_policy_checkpoint get_checkpointable_components get_ctor_args_and_kwargs
        get_metadata restore_from_object save save_checkpoint save_to_object save_to_path""",
        """custom_syncer remote_checkpoint_dir storage_client sync_config sync_function_tpl sync_num_retries
        sync_sleep_time""",
    ),
    (_IMPORTING, "import_model import_policy_model_from_h5", ""),
    (_MODULES, "add_module remove_module", "env_to_module_connector module_to_env_connector spaces"),
)
OF_POLICY = (
    (
        TRAINING,
        """apply_gradients apply_gradients_fn build_apply_op compute_gradients compute_gradients_fn
        extra_compute_grad_feed_dict extra_compute_grad_fetches extra_grad_info extra_grad_process
        extra_learn_fetches_fn get_batch_divisibility_req get_num_samples_loaded_into_buffer get_tower_stats
        grad_stats_fn gradients learn_on_batch learn_on_batch_from_replay_buffer learn_on_loaded_batch
        load_batch_into_buffer loss maybe_initialize_optimizer_and_loss optimizer stats_fn update_kl
        update_target compute_td_error""",
        """batch_divisibility_req distributed_world_size model_gpu_towers multi_gpu_param_groups
        multi_gpu_tower_stacks target_models target_model tower_stats""",
    ),
    (_SAVING, "export_checkpoint", ""),
    (_IMPORTING, "import_model_from_h5", ""),
    (
        _GRAPH,
        """action_distribution_fn action_sampler_fn copy extra_action_out extra_action_out_fn
        extra_compute_action_feed_dict extra_compute_action_fetches get_placeholder get_session make_model
        make_model_and_action_dist make_rl_module maybe_add_time_dimension maybe_remove_time_dimension
        next_tf_var_scope_name variables""",
        "sess _sess",
    ),
    (_EXPLORING, "get_exploration_info get_exploration_state", "exploration exploration_info"),
)


def refusal(what: str, reason: str, release: object = None) -> RayviveError:
    return RayviveError(f"{what} is not available: {reason} {real_stack_advice(release)}")


def with_unserved(groups: tuple[tuple[str, str, str], ...]) -> Callable[[Class], Class]:
    """The class has a `saved_by`: the release of its checkpoint, once it has one."""

    def decorate(cls: Class) -> Class:
        for reason, methods, attributes in groups:
            for name in methods.split():
                setattr(cls, name, _Unserved(f"{name}()", reason))
            for name in attributes.split():
                setattr(cls, name, _Unserved(name, reason))
        return cls

    return decorate


class _Unserved:
    """Can be looked at, overridden and assigned. Any use raises."""

    def __init__(self, what: str, reason: str) -> None:
        self._what, self._reason = what, reason

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        error = refusal(
            self._what, self._reason, getattr(instance, "saved_by", None) or active_release.script()
        )

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise error

        return refuse if self._what.endswith("()") else Inert(self._what, error)
