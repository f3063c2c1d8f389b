"""What a viewer such as Netron shows of an export. Its numbers are tested with every recorded case."""

import onnx
from cases import load_case
from places import AGENTS

from rayvive.runtime.export import export_policy


def test_nodes_carry_the_old_layers_names(tmp_path):
    policy = load_case(AGENTS / "ray085_ppo_continuous_filter")[1].policy()
    export_policy(policy.spec, tmp_path / "agent.onnx", sample=True)
    model = onnx.load(tmp_path / "agent.onnx")
    onnx.checker.check_model(model, full_check=True)
    names = [node.name for node in model.graph.node]
    assert len(set(names)) == len(names)
    layers = {
        f"default_policy/{name}" for name in ("fc_1/Gemm", "fc_1/Tanh", "fc_out/Gemm", "value_out/Gemm")
    }
    assert layers | {"preprocessing/Div", "action_rule/Exp"} <= set(names)
    assert [output.name for output in model.graph.output] == ["action", "raw_action", "logits", "value"]
