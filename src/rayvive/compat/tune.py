"""Tune's API for defining experiments. Scripts can describe one, and starting it raises."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

from rayvive.compat.analysis import ExperimentAnalysis, ResultGrid
from rayvive.compat.unsupported import TRAINING, reject_arguments, unavailable

DEFAULT_RESULTS_DIR = os.path.expanduser("~/ray_results")


class Experiment:
    """A trainable, which is a name, a class or a function, and its config."""

    def __init__(
        self, name: Any, run: Any, stop: Any = None, config: Any = None, *args: Any, **options: Any
    ) -> None:
        self.name, self.run, self.config = name, run, {} if config is None else config
        if options.get("env") is not None:  # as in the files of `rllib train`
            self.config = {**self.config, "env": options["env"]}


def start(what: str, experiments: Sequence[Experiment]) -> NoReturn:
    """Where every way to start Tune ends. `--script` replaces this function."""
    raise unavailable(what, TRAINING)


def run(run_or_experiment: Any, name: Any = None, *, config: Any = None, **options: Any) -> NoReturn:
    given = run_or_experiment if isinstance(run_or_experiment, list) else [run_or_experiment]
    start(
        "tune.run()", [e if isinstance(e, Experiment) else Experiment(name, e, config=config) for e in given]
    )


def run_experiments(experiments: Any, *args: Any, **options: Any) -> NoReturn:
    if isinstance(experiments, Mapping):
        experiments = [Experiment(**{**spec, "name": name}) for name, spec in experiments.items()]
    start("tune.run_experiments()", experiments if isinstance(experiments, list) else [experiments])


class Tuner:
    """Gives the results of an experiment that has ended."""

    def __init__(self, trainable: Any = None, *, param_space: Any = None, **options: Any) -> None:
        self._experiment = Experiment(None, trainable, config=param_space)
        self._path: Any = None

    @classmethod
    def restore(
        cls, path: Any, trainable: Any = None, *args: Any, storage_filesystem: Any = None, **options: Any
    ) -> Self:
        """The other options say how `fit` would resume."""
        reject_arguments("Tuner.restore()", {"storage_filesystem": storage_filesystem})
        tuner = cls(trainable, param_space=options.get("param_space"))
        tuner._path = path
        return tuner

    @staticmethod
    def can_restore(path: Any, storage_filesystem: Any = None) -> bool:
        reject_arguments("Tuner.can_restore()", {"storage_filesystem": storage_filesystem})
        return os.path.isfile(os.path.join(os.path.expanduser(path), "tuner.pkl"))

    def get_results(self) -> ResultGrid:
        return ResultGrid(ExperimentAnalysis(self._path))

    def fit(self) -> NoReturn:
        start("Tuner.fit()", [self._experiment])


def with_resources(trainable: Any, resources: Any) -> Any:
    return trainable


def with_parameters(trainable: Callable[..., Any], **parameters: Any) -> Callable[[Any], Any]:
    return lambda config: trainable(config, **parameters)


# Search spaces


def function(func: Callable[..., Any]) -> Callable[..., Any]:
    return func


def grid_search(values: Iterable[Any]) -> dict[str, Any]:
    return {"grid_search": values}


class Domain:
    """A search space that Tune samples from. `categories` is None unless its values can be listed."""

    categories: list[Any] | None = None

    def __init__(self, lower: Any = None, *args: Any, **options: Any) -> None:
        self.lower = lower


class Categorical(Domain):
    """`tune.choice`."""

    def __init__(self, categories: Iterable[Any]) -> None:
        super().__init__()
        self.categories = list(categories)


class Function:
    """How Ray 0.7 wrapped a function in a config, and so in params.pkl."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)


class SampleFrom(Function, Domain):
    """`tune.sample_from`."""

    lower = None


# Options and logging


class Options:
    """Settings that only training reads, such as a `RunConfig` or a scheduler."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        vars(self).update(settings)


def __getattr__(name: str) -> type:
    """Each such class is a subclass of its own, so that a pickle can name it."""
    if not name[0].isupper():
        raise AttributeError(name)
    globals()[name] = cls = type(name, (Options,), {"__module__": __name__})
    return cls


class Logger:
    """Writes nothing: there are no results to log."""

    def __init__(self, config: Any, logdir: str, *args: Any, **kwargs: Any) -> None:
        self.config, self.logdir = config, logdir

    def close(self) -> None:
        pass

    flush = close


def pretty_print(result: Mapping[str, Any]) -> str:
    """A result as YAML."""
    import yaml

    shown = {key: value for key, value in result.items() if value is not None and key != "config"}
    return yaml.safe_dump(json.loads(json.dumps(shown, default=str)))
