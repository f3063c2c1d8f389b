"""The agents that are measured, and what each peer must be told to build them."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Subject:
    """`model` is Ray 0.8.5's model config, and `old_model_file` defines its class, `old_class`."""

    label: str
    case: Path
    model: dict[str, Any] = field(default_factory=dict)
    old_model_file: Path | None = None
    old_class: str | None = None

    def job(self) -> dict[str, Any]:
        """What a worker process needs, as JSON."""
        details = json.loads((self.case / "case.json").read_text())
        ((policy_id, spaces),) = details["policies"].items()
        return {
            "case": str(self.case),
            "checkpoint": str(self.case / details["checkpoint"]),
            "recording": str(self.case / "expected" / f"{policy_id}.npz"),
            "policy_id": policy_id,
            "obs_shape": spaces["observation_space"]["shape"],
            "actions": spaces["action_space"]["n"],
            "model": self.model,
            "old_model_file": self.old_model_file and str(self.old_model_file),
            "old_class": self.old_class,
        }


def _tower(name: str, hidden_layers: int, hidden_size: int, cell_size: int) -> dict[str, Any]:
    options = {
        "NUM_CONV_LAYERS": 3,
        "NUM_FILTERS": 25,
        "NUM_HIDDEN_LAYERS": hidden_layers,
        "SIZE_HIDDEN_LAYERS": hidden_size,
        "CELL_SIZE": cell_size,
    }
    return {"custom_model": name, "custom_options": options}


_CONV_LSTM = ROOT / "tests" / "recorded" / "ray085_ppo_custom_conv_lstm"

SUBJECTS = (
    Subject("default PPO", ROOT / "agents" / "ray085_ppo_default"),
    Subject(
        "custom conv + LSTM",
        _CONV_LSTM,
        _tower("KitchenLSTM", 3, 32, 48),
        _CONV_LSTM / "models.py",
        "KitchenLSTM",
    ),
    Subject(
        "Overcooked LSTM",
        ROOT / "agents" / "overcooked_lstm_085",
        _tower("MyPPOModel", 3, 64, 256),
        ROOT / "tools" / "recording" / "models" / "overcooked.py",
        "RllibLSTMPPOModel",
    ),
)
