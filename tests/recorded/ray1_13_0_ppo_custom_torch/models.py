"""torch models in the styles of Ray 1.x."""

import torch.nn.functional as F
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.misc import SlimFC, normc_initializer
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.models.torch.visionnet import VisionNetwork
from ray.rllib.policy.rnn_sequencing import add_time_dimension
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.view_requirement import ViewRequirement
from ray.rllib.utils.framework import try_import_torch
from ray.rllib.utils.torch_utils import FLOAT_MIN, one_hot
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch, nn = try_import_torch()


class Encoder(TorchModelV2, nn.Module):
    """For use_lstm: an embedding of an integer Box, batch norm and dropout."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.embedding = nn.Embedding(5, 2)
        self.net = nn.Sequential(
            SlimFC(6, 7, normc_initializer(), "tanh"), nn.BatchNorm1d(7), nn.Dropout(0.3)
        )
        self._value_branch = SlimFC(7, 1)  # the wrapper puts its own in this place
        self.num_outputs = 7

    def forward(self, input_dict, state, seq_lens):
        x = self.embedding(input_dict["obs"].long())
        return self.net(x.view(len(x), -1)), state


class DeepGRU(RecurrentNetwork, nn.Module):
    """Two packed GRU layers in one state, then a cell; reads the previous action."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name, size=4):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.size = size
        self.gru = nn.GRU(obs_space.shape[0] + action_space.n, size, num_layers=2, batch_first=True)
        self.cell = nn.LSTMCell(size, size)
        self.norm = nn.LayerNorm(size)
        self.heads = nn.ModuleList([nn.Linear(size, num_outputs), nn.Linear(size, 1)])
        self.view_requirements[SampleBatch.PREV_ACTIONS] = ViewRequirement("actions", action_space, shift=-1)

    def get_initial_state(self):
        return [torch.zeros(2, self.size)]

    def forward(self, input_dict, state, seq_lens):
        action = one_hot(input_dict[SampleBatch.PREV_ACTIONS], self.action_space).float()
        x = torch.cat([input_dict["obs_flat"], action], dim=1)
        steps = x.shape[0] // seq_lens.shape[0]
        x = add_time_dimension(x, max_seq_len=steps, framework="torch")
        x = pack_padded_sequence(x, seq_lens, batch_first=True, enforce_sorted=False)
        x, hidden = self.gru(x, state[0].transpose(0, 1).contiguous())
        x = pad_packed_sequence(x, batch_first=True, total_length=steps)[0].reshape(-1, self.size)
        self._features = F.gelu(self.norm(self.cell(x)[0]))
        return self.heads[0](self._features), [hidden.transpose(0, 1)]

    def value_function(self):
        return self.heads[1](self._features).squeeze(-1)


class MaskedBuiltIns(TorchModelV2, nn.Module):
    """RLlib's fully connected and vision networks under an action mask, with attention over pixels."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        members = getattr(obs_space, "original_space", obs_space)
        self.vector = FullyConnectedNetwork(members["vector"], action_space, num_outputs, model_config, "fc")
        self.image = VisionNetwork(members["image"], action_space, num_outputs, model_config, "vision")
        self.attention = nn.MultiheadAttention(2, 1)

    def forward(self, input_dict, state, seq_lens):
        obs = input_dict["obs"]
        pixels = F.max_pool2d(obs["image"].permute(0, 3, 1, 2), 2).flatten(2).permute(2, 0, 1)
        glance = self.attention(pixels, pixels, pixels)[0].max(0)[0].mean(1, keepdim=True)
        logits = self.vector({"obs": obs["vector"]})[0] + self.image({"obs": obs["image"]})[0] * glance
        return logits + torch.clamp(torch.log((obs["mask"] > 0.2).float()), min=FLOAT_MIN), state

    def value_function(self):
        return self.vector.value_function() + self.image.value_function()


class MaskedLSTM(TorchModelV2, nn.Module):
    """An action mask around what the catalog builds for use_lstm."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        config = dict(model_config, custom_model=None, use_lstm=True, lstm_cell_size=5)
        config.update(lstm_use_prev_action=True, lstm_use_prev_reward=True)
        vector = obs_space.original_space["vector"]
        self.inner = ModelCatalog.get_model_v2(vector, action_space, num_outputs, config, "torch", "inner")
        for column in ("prev_actions", "prev_rewards"):
            self.view_requirements[column] = self.inner.view_requirements[column]

    def get_initial_state(self):
        return self.inner.get_initial_state()

    def forward(self, input_dict, state, seq_lens):
        inputs = {column: input_dict[column] for column in ("prev_actions", "prev_rewards")}
        logits, state = self.inner({"obs": input_dict["obs"]["vector"], **inputs}, state, seq_lens)
        logits[input_dict["obs"]["mask"] == 0] = FLOAT_MIN
        return logits, state

    def value_function(self):
        return self.inner.value_function()


for model in (MaskedLSTM, Encoder, DeepGRU, MaskedBuiltIns):
    ModelCatalog.register_custom_model(model.__name__, model)
