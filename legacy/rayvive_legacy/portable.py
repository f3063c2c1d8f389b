"""Makes the portable core answer to the names and arguments of the release that runs on it.

The portable wheel ends Ray's own `__init__` with a call of `adapt`, so this holds in every process.
"""

import functools
import importlib
import os
import sys
import warnings
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any, Callable, Dict, List, Optional, Tuple

from wrapt import register_post_import_hook

_MOVED_MODULES = [
    "function_manager",
    "gcs_utils",
    "memory_monitor",
    "node",
    "parameter",
    "profiling",
    "ray_constants",
    "resource_spec",
    "serialization",
    "services",
    "signature",
    "state",
    "utils",
    "worker",
]
_RENAMED_EXCEPTIONS = {
    "RayCancellationError": "TaskCancelledError",
    "RayConnectionError": "RaySystemError",
    "RayletError": "RaySystemError",
    "RayTimeoutError": "GetTimeoutError",
    "RayWorkerError": "WorkerCrashedError",
    "UnreconstructableError": "ObjectLostError",
}
_GONE_MODULES = [
    "ray.async_compat",
    "ray.dataframe",
    "ray.experimental.api",
    "ray.experimental.async_api",
    "ray.experimental.async_plasma",
    "ray.internal.internal_api",
    "ray.projects",
    "ray.serve",
    "ray.streaming",
    "ray.test_utils",
    "ray.train",
    "ray.workflow",
]
_GONE_NAMES = {
    "ray": "actors connect disconnect errors get_webui_url jobs object_transfer_timeline objects "
    "register_custom_serializer ActorCheckpointID",
    "ray.actor": "get_checkpoints_for_actor Checkpointable",
    "ray.experimental": "get wait",
    "ray.services": "find_redis_address_or_die get_address_info_from_redis start_dashboard start_redis",
    "ray.state": "errors objects",
    "ray.worker": "get_webui_url register_custom_serializer",
}

_RENAMED_IN_INIT = {
    "redis_address": "address",
    "include_webui": "include_dashboard",
    "webui_host": "dashboard_host",
    "driver_object_store_memory": "_driver_object_store_memory",
    "memory": "_memory",
    "node_ip_address": "_node_ip_address",
    "plasma_directory": "_plasma_directory",
    "temp_dir": "_temp_dir",
}
# Limits of a Redis that is not started, and settings that change no result.
_IGNORED_IN_INIT = [
    "_lru_evict",
    "_redis_max_memory",
    "_redis_password",
    "lru_evict",
    "num_redis_shards",
    "redirect_output",
    "redirect_worker_output",
    "redis_max_clients",
    "redis_max_memory",
    "redis_password",
    "use_pickle",
]
_REFUSED_IN_INIT = [
    "huge_pages",
    "include_java",
    "job_id",
    "load_code_from_local",
    "object_id_seed",
    "object_ref_seed",
    "plasma_store_socket_name",
    "raylet_socket_name",
    "redis_port",
    "_internal_config",
]
_RENAMED_OPTIONS = {"num_return_vals": "num_returns", "max_reconstructions": "max_restarts"}
_POSITIONS = {
    "get": ["timeout"],
    "wait": ["num_returns", "timeout"],
    "put": ["weakref"],
    "kill": ["no_restart"],
    "cancel": ["force"],
}


class NeedsRebuild(NotImplementedError):
    """The script uses a part of the old core that the portable one lacks."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} needs the core of the old Ray itself, and this stack runs its RLlib and Tune on "
            "a later core. Leave it out, or use the rebuild (`rayvive build`, or the legacy image with "
            "LEGACY_RAY=rebuilt). On x86-64, `rayvive stack --core original` has the old core too."
        )


class _MissingModule(NeedsRebuild, ImportError):
    pass


def adapt(release: str) -> None:
    """Make the `ray` that is being imported pass for `release`."""
    importlib.import_module("rayvive_legacy.hooks")  # a folder on PYTHONPATH has no .pth files
    ray, numbers = sys.modules["ray"], tuple(map(int, release.split(".")))
    ray._core_version, ray.__version__ = ray.__version__, release
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # The old workers ran at the driver's priority. At the new default they starve on a busy machine.
    os.environ.setdefault("RAY_worker_niceness", "0")
    # On a Mac, this core refuses an object store above 2 GiB.
    os.environ.setdefault("RAY_ENABLE_MAC_LARGE_OBJECT_STORE", "1")
    sys.meta_path.append(_GoneModules)
    if numbers < (2,):
        _restore_names(ray)
        _translate_calls(ray, numbers)
        _refuse_the_rest(ray)
    if numbers < (2, 2):
        _keep_pickles_readable()
        # This core counts memory in bytes, where the old one had units of 50 MiB.
        ray._private.ray_constants.to_memory_units = lambda memory_bytes, round_up: memory_bytes
        ray._private.ray_constants.from_memory_units = lambda memory_units: memory_units
    if numbers < (1,):
        register_post_import_hook(_default_yaml_loader, "yaml")
    if numbers == (0, 8, 2):
        register_post_import_hook(_restore_affine, "tensorflow_probability.python.bijectors")
    if numbers < (0, 8, 2):
        register_post_import_hook(_track_lambda_variables, "keras.layers.core.lambda_layer")
    if numbers < (0, 7, 7):
        register_post_import_hook(_skip_prefetching, "ray.rllib.utils.actors")
    if numbers < (0, 7, 1):  # this RLlib has no other way to use TensorFlow
        importlib.import_module("rayvive_legacy.tensorflow1")


def _restore_names(ray: ModuleType) -> None:
    for name in _MOVED_MODULES:
        module = sys.modules[f"ray.{name}"] = importlib.import_module(f"ray._private.{name}")
        setattr(ray, name, module)
    for old, new in _RENAMED_EXCEPTIONS.items():
        setattr(ray.exceptions, old, getattr(ray.exceptions, new))
    ray.profile = ray.profiling.profile
    ray.get_resource_ids = ray.worker.get_resource_ids
    ray.show_in_webui = ray.worker.show_in_webui = ray.worker.show_in_dashboard
    ray.ClientID = ray.NodeID
    ray.global_state = ray.state.state
    ray.services.get_node_ip_address = ray.util.get_node_ip_address
    if find_spec("ray.util.named_actors"):
        named = importlib.import_module("ray.util.named_actors")
        ray.util.get_actor, ray.util.register_actor = named.get_actor, named.register_actor


def _translate_calls(ray: ModuleType, release: Tuple[int, ...]) -> None:
    ray.init = ray.worker.init = _old_init(ray.init, release)
    # In their own module too, where pickle looks a function up.
    for name, positions in _POSITIONS.items():
        setattr(ray.worker, name, _with_positions(getattr(ray, name), positions))
        setattr(ray, name, getattr(ray.worker, name))
    ray.remote = ray.worker.remote = _with_old_options(ray.remote)
    ray.method = ray.actor.method = _with_old_options(ray.method)
    for remote in (ray.actor.ActorClass, ray.actor.ActorMethod, ray.remote_function.RemoteFunction):
        remote.options = _with_old_options(remote.options)
        remote._remote = _with_old_options(remote._remote)


def _old_init(init: Callable[..., Any], release: Tuple[int, ...]) -> Callable[..., Any]:
    @functools.wraps(init)
    def old_init(address: Optional[str] = None, **given: Any) -> Any:
        options = {"address": address}
        for name, value in given.items():
            new_name = _RENAMED_IN_INIT.get(name, name)
            if value and new_name in _REFUSED_IN_INIT:
                raise NeedsRebuild(f"ray.init({name}=...)")
            if value is not None and name not in _IGNORED_IN_INIT and new_name not in _REFUSED_IN_INIT:
                options[new_name] = value
        # Given no address, this core joins any Ray that runs on the machine. The old one started its own.
        options["address"] = options["address"] or os.environ.get("RAY_ADDRESS") or "local"
        if release < (1, 4):  # named actors were seen by every job
            options["namespace"] = "default"
        if options.pop("include_dashboard", False):  # `rllib train` asks for it unprompted
            warnings.warn(f"No dashboard is started. {NeedsRebuild('It')}", stacklevel=2)
        context = init(include_dashboard=False, **options)
        if release >= (1, 12):
            return context
        return {**context.address_info, "redis_address": context.address_info["address"]}

    return old_init


def _with_positions(function: Callable[..., Any], names: List[str]) -> Callable[..., Any]:
    """The arguments after the first can now be given only by name."""

    @functools.wraps(function)
    def translated(*arguments: Any, **given: Any) -> Any:
        return function(*arguments[:1], **_new_options({**dict(zip(names, arguments[1:])), **given}))

    return translated


def _with_old_options(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def translated(*arguments: Any, **given: Any) -> Any:
        return function(*arguments, **_new_options(given))

    return translated


def _new_options(given: Dict[str, Any]) -> Dict[str, Any]:
    options = {_RENAMED_OPTIONS.get(name, name): value for name, value in given.items()}
    options.pop("is_direct_call", None)  # every call is
    options.pop("weakref", None)  # every object is freed once nothing refers to it
    if options.pop("detached", False):
        options["lifetime"] = "detached"
    return options


class _GoneModules:
    """A finder, which answers for the modules of the old core that this one lacks."""

    @staticmethod
    def find_spec(name: str, *search: Any) -> None:
        if name in _GONE_MODULES:
            raise _MissingModule(name)


def _refuse_the_rest(ray: ModuleType) -> None:
    def refusal(what: str) -> Callable[..., Any]:
        def refuse(*arguments: Any, **options: Any) -> None:
            raise NeedsRebuild(what)

        # It can be imported, and neither called nor subclassed.
        return type("Refusal", (), {"__new__": refuse, "__init_subclass__": refuse})

    for module, names in _GONE_NAMES.items():
        for name in names.split():
            setattr(importlib.import_module(module), name, refusal(f"{module}.{name}"))
    ray.worker.Worker.redis_client = property(refusal("Ray's Redis"))


def _default_yaml_loader(yaml: ModuleType) -> None:
    """PyYAML 6 wants the loader named, and 5 has no wheel for Apple silicon."""
    load = yaml.load
    yaml.load = functools.wraps(load)(lambda stream, Loader=yaml.FullLoader: load(stream, Loader))


def _restore_affine(bijectors: ModuleType) -> None:
    """SAC uses this bijector, which TensorFlow Probability has since split in two."""

    def affine(shift: Any, scale_diag: Any) -> Any:
        return bijectors.Chain([bijectors.Shift(shift), bijectors.ScaleMatvecDiag(scale_diag)])

    vars(bijectors).setdefault("Affine", affine)


def _track_lambda_variables(keras: ModuleType) -> None:
    """DQN's heads make their variables inside a Lambda layer. TensorFlow 1 adopted them, and 2 refuses."""

    def adopt(layer: Any, created: List[Any], accessed: List[Any]) -> None:
        for variable in created:
            (layer._trainable_weights if variable.trainable else layer._non_trainable_weights).append(
                variable
            )

    keras.Lambda._check_variables = adopt


def _skip_prefetching(actors: ModuleType) -> None:
    """IMPALA and Ape-X asked the old object store directly whether a batch had arrived."""

    def completed_prefetch(self: Any, blocking_wait: bool = False, max_yield: int = 999) -> Any:
        self._fetching += self.completed(blocking_wait=blocking_wait)
        ready, self._fetching = self._fetching[:max_yield], self._fetching[max_yield:]
        return ready

    actors.TaskPool.completed_prefetch = completed_prefetch


def _keep_pickles_readable() -> None:
    """Between this Python and the 3.7 of most old stacks, since scripts read their config from params.pkl."""
    cloudpickle, fast = (
        sys.modules[f"ray.cloudpickle.{name}"] for name in ("cloudpickle", "cloudpickle_fast")
    )
    fast.DEFAULT_PROTOCOL = 4  # the core names its own protocol for objects
    builtin_type = cloudpickle._builtin_type

    @functools.wraps(builtin_type)
    def builtin_type_of_any_python(name: str) -> Any:
        return _code if name == "CodeType" else builtin_type(name)

    if sys.version_info >= (3, 8):
        cloudpickle._builtin_type = fast._builtin_type = builtin_type_of_any_python


def _code(*fields: Any) -> CodeType:
    """Byte code of Python 3.7 or older means something else here, so it loads as code that refuses to run."""
    if len(fields) != 15:
        return CodeType(*fields)
    return _pickled_by_an_older_python.__code__.replace(co_name=fields[10], co_freevars=fields[13])


def _pickled_by_an_older_python(*arguments: Any, **options: Any) -> None:
    raise RuntimeError(
        "This function was pickled by Python 3.7 or older, and cannot run on a later one. Put its source "
        "into the config in its place, or make the stack with `rayvive stack --python 3.7`."
    )
