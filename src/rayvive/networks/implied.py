"""What the shapes of the weights say of the spaces, so that a question about them can say it too."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rayvive.checkpoint.saved import SavedPolicy

_MATRIX = r"(/kernel|/weights|/w|\._model\.\d\.weight)"
_FIRST_DENSE = (
    rf"(fc_?1|hidden0|actor_hidden_0|sequential/action_1|action_0|_hidden_layers\.0){_MATRIX}|weight_0"
)
_FIRST_CONV = rf"(conv1|conv_initial|_convs\.0){_MATRIX}|weight_0"
# A recurrent network or a Q head lies on top of a network that has an output layer too.
_Q_HEAD = rf"(action_value/\w+|advantage_module\.A){_MATRIX}"
_ACTOR_HEAD = rf"(actor_out|action_out){_MATRIX}"
_LOGITS = (rf"(logits|_logits_branch|action){_MATRIX}", rf"(fc_out|conv_out|_logits){_MATRIX}")


@dataclass(frozen=True)
class Implied:
    """`actions` are the simplest action spaces that fit: ("Discrete", n), or ("Box", n) for a vector."""

    inputs: int | None = None
    channels: int | None = None
    outputs: int | None = None
    actions: tuple[tuple[str, int], ...] = ()
    is_q_network: bool = False

    def __str__(self) -> str:
        parts = [f"{self.inputs} inputs"] if self.inputs else []
        parts += [f"an image of {self.channels} channels"] if self.channels else []
        if self.outputs:
            choices = [
                f"Discrete({n})" if kind == "Discrete" else f"a Box of {n}" for kind, n in self.actions
            ]
            parts.append(f"{self.outputs} outputs, so {' or '.join(choices)}")
        return "; ".join(parts)


def implied(saved: SavedPolicy) -> Implied:
    """Only layers that RLlib named are trusted: a custom model's first layer may see a part of the input."""
    if saved.module:  # its files have the spaces
        return Implied()
    sizes = {
        name: array.shape[1::-1] if name.endswith(".weight") else array.shape[-2:]
        for name, array in saved.weights.items()
        if array.ndim in (2, 4) and array.size and "target" not in name
    }

    def layers(pattern: str, axes: tuple[int, ...] = (2, 4)) -> list[tuple[int, ...]]:
        names = filter(re.compile(rf"(?:^|[./])(?:{pattern})$").search, sizes)
        return [sizes[name] for name in names if saved.weights[name].ndim in axes]

    images, vectors = layers(_FIRST_CONV, (4,)), layers(_FIRST_DENSE, (2,))
    reads = (None, images[0][0]) if images else (vectors[0][0] if vectors else None, None)
    if heads := layers(_Q_HEAD):
        atoms = saved.config.get("num_atoms")
        actions = max(heads[-1][1] // (atoms if type(atoms) is int and atoms > 0 else 1), 1)
        return Implied(*reads, heads[-1][1], (("Discrete", actions),), is_q_network=True)
    is_sac = any(name.endswith("log_alpha") for name in saved.weights)
    if (heads := layers(_ACTOR_HEAD)) and not is_sac:
        return Implied(*reads, heads[0][1], (("Box", heads[0][1]),))
    heads = heads or layers(_LOGITS[0]) or layers(_LOGITS[1]) or _beside_value_head(list(sizes.values()))
    if not heads:
        return Implied(*reads)
    outputs = heads[0][1]
    if any("log_std" in name for name in saved.weights):
        return Implied(*reads, outputs, (("Box", outputs),))
    return Implied(*reads, outputs, (("Discrete", outputs), ("Box", outputs // 2))[: 2 - outputs % 2])


def _beside_value_head(sizes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The layer before the last, where the last makes one number of as many features."""
    return [sizes[-2]] if len(sizes) > 1 and sizes[-1] == (sizes[-2][0], 1) else []
