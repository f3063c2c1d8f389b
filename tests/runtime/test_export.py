"""Exports act as their recordings do in other runtimes, or are refused."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from cases import case_params, load_case
from click.testing import CliRunner
from places import AGENTS, RECORDED, ROOT
from runtime import other_runtimes
from small_policies import echo_graph

from rayvive import RayviveError
from rayvive.cli.main import cli
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.policy_spec import ObservationFilter, PolicySpec
from rayvive.real_ray.verify import TOLERANCE
from rayvive.runtime.export import export_policy, write_checked
from rayvive.spaces import Box, Discrete

FEW = [
    AGENTS / "ray084_ppo_lstm_prev_action_reward",
    AGENTS / "ray085_a2c_dict_multidiscrete",
    AGENTS / "ray085_ppo_continuous_filter",
    RECORDED / "ray1_8_0_torch_networks",
]
RUNTIMES = [
    pytest.param(name, marks=pytest.mark.needs(name))
    for name in ("onnxruntime", "openvino", "tract", "torch")
]


def assert_exports_match(folder, runtime, tmp_path):
    case, agent = load_case(folder)
    is_onnx = runtime != "torch"
    path = tmp_path / ("agent.onnx" if is_onnx else "agent.pt")
    for policy_id, recording in case.recordings.items():
        spec = agent.policy(policy_id).spec
        for options in ({}, {"float32": True, "opset": 15 if is_onnx else None}):
            graph = export_policy(spec, path, **options)
            load = getattr(other_runtimes, runtime)
            assert other_runtimes.largest_error(load, path, graph, spec, recording.arrays) <= TOLERANCE


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("folder", FEW, ids=lambda folder: folder.name)
def test_an_export_matches_its_recording(folder, runtime, tmp_path):
    assert_exports_match(folder, runtime, tmp_path)


PAST_TRACT = ("ray1_13_0_ppo_custom_keras", "ray1_13_0_ppo_custom_torch")


@pytest.mark.system
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("folder", case_params())
def test_so_does_that_of_every_case(folder, runtime, tmp_path, request):
    if request.node.callspec.id.endswith("tract") and folder.name in PAST_TRACT:
        request.applymarker(pytest.mark.xfail(reason="tract cannot infer this model's shapes", strict=True))
    assert_exports_match(folder, runtime, tmp_path)


@pytest.mark.parametrize("opset", [13, 15, 17, 21])
def test_the_command_writes_that_opset_with_no_float64_and_no_idle_node(opset, tmp_path):
    load_case(AGENTS / "ray085_ppo_continuous_filter")[1].save(tmp_path / "converted")
    words = [
        "export",
        str(tmp_path / "converted"),
        "-o",
        str(tmp_path / "a.onnx"),
        "--float32",
        f"--opset={opset}",
    ]
    assert CliRunner().invoke(cli, words).exit_code == 0
    model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "a.onnx"))
    onnx.checker.check_model(model, full_check=True)
    graph = model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    assert onnx.TensorProto.DOUBLE not in types | {array.data_type for array in graph.initializer}
    assert [entry.version for entry in model.opset_import] == [opset]
    assert not {"Cast", "Identity"} & {node.op_type for node in graph.node}


def clock(dtype):
    """A timestamp, whose spread is small beside its mean."""
    rule = ObservationFilter(np.array([1.6e9 + 7, 0]), np.array([10.0, 1]))
    return PolicySpec(Box((2,), dtype=dtype), Discrete(2), echo_graph(2), filter=rule)


def test_float32_is_refused_where_it_loses_what_the_filter_needs(tmp_path):
    export_policy(clock("float64"), tmp_path / "a.onnx")
    earlier = (tmp_path / "a.onnx").read_bytes()
    with pytest.raises(RayviveError, match=r"'logits' is off by .* Leave out --float32"):
        export_policy(clock("float64"), tmp_path / "a.onnx", float32=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
    export_policy(clock("float32"), tmp_path / "a.onnx", float32=True)


def graph_of(op, *operands, **attributes):
    builder = GraphBuilder()
    builder.output("y", builder.op(op, builder.input("x", [3, 3]), *operands, **attributes), [3, 3])
    return builder.graph()


@pytest.mark.parametrize(
    "graph",
    [graph_of("HardSwish"), graph_of("LayerNormalization", np.float32([1, 2, 3]), np.float32([0, 1, 0]))],
)
def test_a_newer_operator_is_written_out_in_an_older_opset(graph, tmp_path):
    write_checked(graph, tmp_path / "a.onnx", opset=13)
    assert graph.nodes[0].op not in {node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node}


@pytest.mark.parametrize(("opset", "cause"), [(13, "Trilu"), (12, "from 13"), (999, "from 13")])
def test_an_opset_that_cannot_hold_the_network_is_refused(opset, cause, tmp_path):
    with pytest.raises(RayviveError, match=cause):
        write_checked(graph_of("Trilu"), tmp_path / "a.onnx", opset=opset)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "opset", "cause"), [("a.pb", None, "ends in"), ("a.pt", 15, "no opset")])
def test_so_is_a_name_that_does_not_fit(name, opset, cause, tmp_path):
    with pytest.raises(RayviveError, match=cause):
        export_policy(clock("float32"), tmp_path / name, opset=opset)


@pytest.mark.system
@pytest.mark.needs_tool("g++", "micromamba")
def test_the_cpp_program_of_the_manual_plays_a_recurrent_export(tmp_path):
    prefix, source = tmp_path / "onnxruntime", (ROOT / "docs" / "acting.md").read_text()
    install = ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", "onnxruntime-cpp=*=*cpu*"]
    subprocess.run(install, check=True)
    (tmp_path / "play.cpp").write_text(re.search(r"```cpp\n(.*?)```", source, re.DOTALL)[1])
    headers, libraries = next(prefix.rglob("onnxruntime_cxx_api.h")).parent, prefix / "lib"
    flags = [f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    subprocess.run(["g++", "-std=c++17", "play.cpp", *flags, "-o", "play"], cwd=tmp_path, check=True)
    case, agent = load_case(AGENTS / "overcooked_lstm_085")
    export_policy(agent.policy().spec, tmp_path / "agent.onnx")
    recorded = case.recordings["ppo"].arrays
    lines = "\n".join(" ".join(map(str, obs.ravel())) for obs in recorded["obs"])
    played = subprocess.check_output(["./play", "agent.onnx"], cwd=tmp_path, input=lines, text=True)
    assert [*map(int, played.split())] == recorded["action"].tolist()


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
