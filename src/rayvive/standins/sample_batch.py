"""The input dict of a model, and what a model may ask to find in it."""

from __future__ import annotations

from typing import Any

DEFAULT_POLICY_ID = "default_policy"


class Columns:
    OBS = CUR_OBS = "obs"
    NEXT_OBS = "new_obs"
    ACTIONS = "actions"
    REWARDS = "rewards"
    PREV_ACTIONS = "prev_actions"
    PREV_REWARDS = "prev_rewards"
    DONES = "dones"
    TERMINATEDS = "terminateds"
    TRUNCATEDS = "truncateds"
    INFOS = "infos"
    SEQ_LENS = "seq_lens"
    T = "t"
    EPS_ID = "eps_id"
    AGENT_INDEX = "agent_index"
    ACTION_DIST_INPUTS = "action_dist_inputs"
    ACTION_PROB = "action_prob"
    ACTION_LOGP = "action_logp"
    VF_PREDS = "vf_preds"
    ACTIONS_FOR_ENV = "actions_for_env"
    EMBEDDINGS = "embeddings"
    STATE_IN = "state_in"
    STATE_OUT = "state_out"


class SampleBatch(dict[str, Any], Columns):
    is_training = False

    def copy(self, shallow: bool = False) -> SampleBatch:
        return SampleBatch(self)

    def set_training(self, training: Any = True) -> None:
        self.is_training = training

    @property
    def seq_lens(self) -> Any:
        return self.get(self.SEQ_LENS)

    @property
    def count(self) -> Any:
        return self.get("obs_flat", self[self.OBS]).shape[0]


class ViewRequirement:
    def __init__(
        self,
        data_col: str | None = None,
        space: Any = None,
        shift: Any = 0,
        *args: Any,
        used_for_compute_actions: bool = True,
        **kwargs: Any,
    ) -> None:
        self.data_col = data_col
        self.space = space
        self.shift = shift
        self.used_for_compute_actions = used_for_compute_actions
