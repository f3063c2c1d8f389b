"""What the fuzzer feeds the reader. An input's first byte says which file the rest of it is."""

import functools
import io
import json
import shutil
import tarfile
import zipfile
from binascii import b2a_base64
from zlib import compress

import numpy as np
from checkpoint import crafting
from checkpoint.crafting import Call, Global, box, call, discrete, dumps
from places import RECORDED, ROOT

import rayvive
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.spaces.formats import parse_space

KINDS = [
    "checkpoint",
    "worker",
    "policy_state",
    "algorithm_state",
    "metadata",
    "params.pkl",
    "params.json",
    "yaml",
    "archive",
    "space",
]
_MODULE, _CONNECTORS = "learner_group/learner/rl_module/", "env_runner/env_to_module_connector/"
_DESCRIBED, _MADE = "learner/module_state/default_policy/", "class_and_ctor_args.pkl"
# For the new API stack, the input replaces one file of a recorded agent.
REPLACED = {
    "module": ("ray2_61_0_new_appo_frames_lstm", f"{_MODULE}default_policy/{_MADE}"),
    "q_module": ("ray2_40_0_new_dqn_rainbow", f"{_MODULE}default_policy/{_MADE}"),
    "weights": ("ray2_40_0_new_ppo_nested_filter", f"{_MODULE}default_policy/module_state.pt"),
    "connectors": ("ray2_48_0_new_impala_lstm_history", _CONNECTORS + _MADE),
    "agents": ("ray2_61_0_new_ppo_agents", _CONNECTORS + _MADE),
    "unlisted": ("ray2_34_0_new_ppo_history", f"{_CONNECTORS}FlattenObservations/{_MADE}"),
    "filter": ("ray2_61_0_new_ppo_agents", f"{_CONNECTORS}MeanStdFilter/state.pkl"),
    "function": ("ray2_24_0_new_ppo_flatten", "algorithm_state.pkl"),
    "description": ("ray2_10_0_new_ppo_conv", f"{_DESCRIBED}rl_module_metadata.json"),
    "torch": ("ray2_10_0_new_ppo_conv", f"{_DESCRIBED}module_state_dir/module_state.pt"),
    "msgpack": ("ray2_61_0_new_ppo_msgpack", f"{_MODULE}default_policy/module_state.msgpack"),
    "fine_tuned": (ROOT / "tests/rllib/formats/single", f"{_MODULE}default_policy/{_MADE}"),
}
PICKLES = [*KINDS[:6], *list(REPLACED)[:8], "fine_tuned"]
KINDS += REPLACED

WEIGHTS = crafting.dense_weights([2, 1, 2], "p")
CHECKPOINT = crafting.checkpoint({"p": WEIGHTS})
MODEL = {"fcnet_hiddens": [1], "fcnet_activation": "tanh", "vf_share_layers": True, "use_lstm": False}
TEXT_SPEC = [None, "Box(2,)", "Discrete(2)", {"model": MODEL}]
CONFIG = {"env": "x", "vf_share_layers": True, "multiagent": {"policies": {"p": TEXT_SPEC}}}
METADATA = {"experiment_id": "e", "iteration": 1, "ray_version": "0.8.5"}


def run(data, folder, build=False):
    """Read one input in a new `folder`, and return the refusal if any. An exception is a finding."""
    kind, content = KINDS[data[0] % len(KINDS)] if data else "space", data[1:]
    try:
        if kind == "space":
            parse_space(content.decode(errors="replace"), printed_by_gym=len(content) % 2 == 0)
            return None
        for name, file_content in _files(kind, content).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file_content)
        path = folder / "agent.zip" if kind == "archive" else folder / "trial"
        config = folder / "config.yaml" if kind == "yaml" else None
        rayvive.load(path, config=config) if build else read_checkpoint(path, Hints(config))
    except rayvive.RayviveError as error:
        assert str(error).replace("\n", "").isprintable()
        return error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return None


@functools.cache
def _recorded(case):
    folder = RECORDED / case / "agent" / "checkpoint_000001" if isinstance(case, str) else case
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _files(kind, content):
    if kind in REPLACED:
        case, replaced = REPLACED[kind]
        return {f"trial/{name}": data for name, data in {**_recorded(case), replaced: content}.items()}
    if kind == "archive":
        return {"agent.zip": content}
    if kind in ("policy_state", "algorithm_state"):
        files = {"algorithm_state": SMALL_ALGORITHM, "policy_state": SMALL_POLICY, kind: content}
        return {
            "trial/algorithm_state.pkl": files["algorithm_state"],
            "trial/policies/p/policy_state.pkl": files["policy_state"],
        }
    names = {"metadata": "trial/checkpoint-1.tune_metadata", "yaml": "config.yaml"}
    names |= {"checkpoint": "trial/checkpoint-1", "worker": "trial/checkpoint-1"}
    return {
        "trial/checkpoint-1": CHECKPOINT,
        "trial/checkpoint-1.tune_metadata": dumps(METADATA),
        "trial/params.json": json.dumps(CONFIG).encode(),
        names.get(kind, f"trial/{kind}"): dumps({"worker": content}) if kind == "worker" else content,
    }


def _packed(values):
    buffer = io.BytesIO()
    np.save(buffer, np.float32(values))
    return b2a_base64(compress(buffer.getvalue()), newline=False).decode()


def _archives():
    files = _files("params.json", json.dumps(CONFIG).encode())
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        yield buffer.getvalue()
    for mode in ("w", "w:gz", "w:bz2", "w:xz"):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as tar:
            for name, content in files.items():
                member = tarfile.TarInfo("é/" + name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        yield buffer.getvalue()


def _policy_state(**more):
    bounds = {"space": "box", "low": _packed([0, 1]), "high": _packed([1, 2]), "shape": (2,), "dtype": "<f4"}
    spec = {
        "policy_class": "PPOTFPolicy",
        "observation_space": {"space": bounds},
        "action_space": {"space": {"space": "tuple", "spaces": [{"space": "discrete", "n": 2, "start": 0}]}},
        "config": {"framework": "tf", "gamma": 0.9, "model": MODEL, "__policy_id": "p"},
    }
    return {"weights": WEIGHTS, "global_timestep": 1, "policy_spec": spec, **more}


SMALL_POLICY = dumps(_policy_state())
SMALL_ALGORITHM = dumps({"worker": {"policy_ids": ["p"], "filters": {}}})


def seeds():
    """Small inputs that reach every layout."""
    two = np.float64([1, 2])
    stats = call("ray.rllib.utils.filter.RunningStat", _n=3, _M=two, _S=two)
    options = {"demean": True, "destd": True, "clip": None}
    plain = call("ray.rllib.utils.filter.MeanStdFilter", shape=(2,), rs=stats, **options)
    by_leaf = call(
        "r.MeanStdFilter", shape={}, no_preprocessor=True, rs={"a": stats, "b": (stats,)}, **options
    )
    members = {"a": box([0, 0], [1, 2]), "b": call("gym.spaces.tuple.Tuple", spaces=(discrete(2),))}
    nested = box([-1] * 4, [1] * 4, original_space=call("gym.spaces.dict.Dict", spaces=members))
    by_value = call("cloudpickle._make_skeleton_class", Global("builtins", "type"), "PPOTFPolicy", (), {})
    spec = call("ray.rllib.policy.policy.PolicySpec", by_value, nested, discrete(2), {"model": MODEL})
    partial = Call(Global("functools", "partial"), (), (None, (), {"initial_value": two}, None))
    torch = {"a.weight": crafting.tensor(crafting.storage(np.float32([1, 2, 3, 4])), 0, (2, 2), (1, 2))}
    framed = call("numpy._core.numeric._frombuffer", two.tobytes(), crafting.dtype("f8"), (2,), "C")
    packed = {"num_pushes": 3, "mean_array": _packed(two), "std_array": _packed(two)}
    connector = ("MeanStdObservationFilterAgentConnector", {"running_stats": [packed], **options})
    settings = call("ray.PPOConfig", algo_class=Global("ray.ppo", "PPO"), model=MODEL, policies={"p": spec})
    choices = call("gym.spaces.MultiDiscrete", nvec=np.int64([2, 3]), shape=(2,), dtype=None)
    rich = {**CONFIG, "multiagent": {"policies": {"p": (None, nested, choices, {})}}, "s": call("b.set", [1])}
    workers = [
        {"filters": {"p": plain}, "state": {"p": {**WEIGHTS, "_optimizer_variables": {}}}},
        {"filters": {"p": by_leaf}, "state": {"p": {"weights": torch}}, "policy_specs": {"p": spec}},
        {"filters": {}, "state": {"p": [two, 0.1], "q": {"_state": [Call(partial, ()), framed]}}},
    ]
    contents = {
        "checkpoint": [CHECKPOINT, dumps({"weights": two, "filter": plain}), dumps({"worker": workers[0]})],
        "worker": [dumps(worker) for worker in workers],
        "policy_state": [SMALL_POLICY, dumps(_policy_state(connector_configs={"agent": ("", [connector])}))],
        "algorithm_state": [
            dumps({"config": settings, "worker": {"policy_ids": ["p"], "filters": {"p": plain}}})
        ],
        "metadata": [dumps({**METADATA, "last_result": {"config": rich}})],
        "params.pkl": [dumps(rich), b"(dp0\nS'env'\np1\nVCartPole-v0\np2\nsS'a'\n(lp3\nI1\naF1.5\naL2L\nas."],
        "params.json": [json.dumps({**CONFIG, "a": "<class 'a.B'>", "b": float("inf")}).encode()],
        "yaml": [
            b"x:\n  run: PPO\n  config:\n    lr: 1e-4\n    a: &a {grid_search: [1]}\n    model: {<<: *a}\n"
        ],
        "archive": list(_archives()),
        "space": [
            b"Dict('a': Box([-1. 0.], [1. inf], (2,), float32), b:Tuple(Discrete(2), MultiDiscrete([2 3])))",
            b"Tuple(MultiBinary([2, 3]), Box(low=0, high=255, shape=(2,), dtype=np.uint8), Box(5,4))",
        ],
    }
    contents |= {kind: [_recorded(case)[name]] for kind, (case, name) in REPLACED.items()}
    return [bytes([KINDS.index(kind)]) + content for kind, group in contents.items() for content in group]
