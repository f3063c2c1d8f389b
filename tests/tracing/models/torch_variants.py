"""Variants of a recorded torch model: some compute the same, and some are at fault."""

import runpy
from pathlib import Path

import multigrid
import torch
from torch import nn

RECORDED = Path(__file__).parents[1] / "recorded" / "ray085_ppo_custom_torch" / "models.py"
TorchModel = multigrid.TorchModel


class Faithful(runpy.run_path(str(RECORDED))["EarlyBuiltIns"]):
    def forward(self, input_dict, state, seq_lens):
        logits, state = super().forward(input_dict, state, seq_lens)
        return self.finish(logits, seq_lens), state


class OldHabits(Faithful):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.to(torch.device("cuda:0"))
        self.dropout = nn.Dropout()

    def finish(self, logits, seq_lens):
        logits = self.dropout(logits.cuda()).masked_fill(torch.zeros(4, device="cuda").byte(), -1e9)
        assert not torch.isnan(logits).any()
        if logits.abs().max() > 1e6 or torch.isinf(logits).any():
            print(logits)
            raise ValueError("the logits have diverged")
        torch.distributions.Categorical(logits=logits)
        steps = int(seq_lens.max().item()) * int(max(seq_lens))
        return logits.reshape(len(seq_lens), steps, -1)[:, 0] + torch.zeros(int(logits.shape[0]), 1)


class Branches(Faithful):
    def finish(self, logits, seq_lens):
        if logits.max() > 100:  # here
            return logits / 2
        return logits


class CallsNumPy(Faithful):
    def finish(self, logits, seq_lens):
        return torch.from_numpy(logits.detach().numpy().clip(-9, 9))  # here


class LoopsOverTheBatch(Faithful):
    def finish(self, logits, seq_lens):
        return torch.stack([logits[row] for row in range(logits.shape[0])])


class HiddenLayer(Faithful):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.in_a_list = [nn.Linear(4, 4)]

    def finish(self, logits, seq_lens):
        return self.in_a_list[0](logits)  # here


class OtherShape(Faithful):
    def __init__(self, *arguments, filters):
        super().__init__(*arguments, filters=filters + 1)
