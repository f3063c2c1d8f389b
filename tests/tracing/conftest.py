import pytest

from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.loading import build_agent
from rayvive.real_ray.verify import read_case, replay


class Bench:
    """One recorded policy under other configs. Unlike `load`, it can keep one model file running."""

    def __init__(self, folder, policy_id, models):
        self._case, self._policy_id, self._models = read_case(folder), policy_id, models
        self._recording = self._case.recordings[policy_id]

    def policy(self, custom_model=None, model=None, **config):
        if custom_model:
            config["model"] = {"custom_model": custom_model, **(model or {})}
        spaces = {
            name: {self._policy_id: getattr(self._recording, name)}
            for name in ("observation_space", "action_space")
        }
        saved = read_checkpoint(
            self._case.agent_path, Hints(config, **spaces, algorithm=self._case.details["algorithm"])
        )
        return build_agent(saved, self._models).policy(self._policy_id)

    def difference(self, policy):
        return replay(policy, self._recording).first_difference


@pytest.fixture(scope="session")
def bench_type():
    return Bench


@pytest.fixture(scope="session")
def marked_line():
    """The number of the first line after `class NAME` that ends in "# here"."""

    def find(path, class_name):
        lines = path.read_text().splitlines()
        start = next(n for n, line in enumerate(lines) if line.startswith(f"class {class_name}("))
        return next(n for n, line in enumerate(lines, 1) if n > start and line.endswith("# here"))

    return find
