"""Checkpoints by URI or in another filesystem. The servers are real ones, on loopback."""

import functools
import http.server
import shutil
import sys
import threading
import uuid

import pytest
from checkpoint.samples import CHECKPOINT, FILTERED, MULTI_AGENT, SPACES, essence, read, refusal
from click.testing import CliRunner
from places import RECORDED

import rayvive
from rayvive import MissingDependency, RayviveError
from rayvive.cli.main import cli
from rayvive.real_ray.verify import read_case, replay_case

NEW_STACK = read_case(RECORDED / "ray2_61_0_new_sac_box")
on_s3, on_the_web = pytest.mark.needs("s3fs", "moto"), pytest.mark.needs("fsspec", "aiohttp")


@pytest.fixture(scope="module")
def clean():
    return essence(read(FILTERED))


def test_a_file_uri_needs_no_driver(trial, clean):
    assert essence(read(trial.rename(trial.with_name("my trial é")).as_uri())) == clean
    assert "absolute path" in refusal("file://trial")


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(MissingDependency, match="remote"):
        rayvive.load("s3://bucket/trial")


@pytest.mark.needs("fsspec")
def test_an_unknown_scheme_or_filesystem_is_refused():
    assert "No driver reads nowhere://" in refusal("nowhere://bucket/trial")
    with pytest.raises(RayviveError, match="filesystem must be one of pyarrow or fsspec"):
        rayvive.load("trial", filesystem="s3")


@pytest.mark.needs("fsspec", "pyarrow")
def test_a_path_is_read_in_its_filesystem_and_not_in_the_working_folder(tmp_path, monkeypatch):
    from pyarrow import fs

    shutil.copytree(MULTI_AGENT, tmp_path / "bucket/runs/best")
    shutil.copytree(FILTERED, tmp_path / "runs/best")
    monkeypatch.chdir(tmp_path)
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())
    assert rayvive.load("runs/best", filesystem=bucket).policy_ids == ("hunter", "prey")
    with pytest.raises(RayviveError, match="runs/worst: no such file"):
        rayvive.load("runs/worst", filesystem=bucket)


@pytest.fixture(scope="module")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The filesystem, and the URI of a new bucket."""
    import fsspec

    settings = {"endpoint_url": s3_server, "key": "test", "secret": "test", "skip_instance_cache": True}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    filesystem, bucket = fsspec.filesystem("s3"), f"s3://{uuid.uuid4().hex}"
    filesystem.mkdir(bucket)
    return filesystem, bucket


def upload(filesystem, folder, uri):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    filesystem.pipe({f"{uri}/{file.relative_to(folder)}": file.read_bytes() for file in files})


@on_s3
def test_any_path_of_a_trial_reads_like_the_local_one(s3, clean):
    filesystem, bucket = s3
    upload(filesystem, FILTERED, trial := f"{bucket}/runs/PPO lr=1e-3")
    for uri in (bucket, f"{trial}/", f"{trial}/checkpoint_1", f"{trial}/{CHECKPOINT}"):
        agent = read(uri)
        assert (essence(agent), str(agent.path)) == (clean, f"{trial}/{CHECKPOINT}")
    assert refusal(f"{trial}/third").startswith(f"{trial}/third: no such file")
    assert rayvive.load(trial.removeprefix("s3://"), filesystem=filesystem, **SPACES).policy()


@on_s3
def test_a_module_is_read_with_the_rest_of_its_checkpoint(s3):
    filesystem, bucket = s3
    upload(filesystem, NEW_STACK.agent_path, bucket)
    agent = rayvive.load(f"{bucket}/checkpoint_000001/learner_group/learner/rl_module/default_policy")
    assert replay_case(NEW_STACK, agent)["default_policy"].matches


@on_s3
def test_only_the_chosen_checkpoint_is_downloaded_from_past_the_first_page(s3, clean, monkeypatch):
    filesystem, bucket = s3
    upload(filesystem, FILTERED, bucket)
    filesystem.pipe({f"{bucket}/a/{index}.json": b"{}" for index in range(1010)})
    filesystem.pipe(f"{bucket}/checkpoint_0/checkpoint-0", b"never read")
    opened, real_open = set(), type(filesystem)._open

    def spy(self, path, *arguments, **options):
        opened.add(path.split("/")[-1])
        return real_open(self, path, *arguments, **options)

    monkeypatch.setattr(type(filesystem), "_open", spy)
    assert essence(read(bucket)) == clean
    assert opened == {"checkpoint-1", "checkpoint-1.tune_metadata", "params.json", "params.pkl"}


@on_s3
def test_commands_take_an_archive_and_a_converted_agent(s3, tmp_path):
    filesystem, bucket = s3
    filesystem.put(
        shutil.make_archive(tmp_path / "runs", "zip", MULTI_AGENT.parent, "agent"), f"{bucket}/runs.zip"
    )
    result = CliRunner().invoke(cli, ["convert", f"{bucket}/runs.zip/agent", "-o", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    upload(filesystem, tmp_path / "out", f"{bucket}/converted")
    assert rayvive.load(f"{bucket}/converted").acting_policy_ids == ("hunter", "prey")


@on_s3
def test_the_limits_are_those_of_a_local_file(s3):
    filesystem, bucket = s3
    filesystem.put(str(FILTERED / CHECKPOINT), f"{bucket}/checkpoint-1")
    filesystem.pipe(f"{bucket}/params.json", b"{" + b" " * 2**23 + b"}")
    assert f"{bucket}/params.json: it is larger than 8 MiB" in refusal(bucket)


class Handler(http.server.SimpleHTTPRequestHandler):
    """`/private` is forbidden, and the file `broken` ends early."""

    def send_head(self):
        return self.send_error(403) if self.path.startswith("/private") else super().send_head()

    def copyfile(self, source, output):
        output.write(source.read(1000 if "broken" in self.path else -1))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@on_the_web
def test_a_web_server_gives_a_file_with_its_config_or_an_archive(web, trial, clean):
    shutil.make_archive(trial.with_name("my trial"), "gztar", trial)
    assert essence(read(f"{web}/trial/{CHECKPOINT}")) == clean
    agent = read(f"{web}/my%20trial.tar.gz?signature=secret")
    assert (essence(agent), str(agent.path)) == (clean, f"{web}/my trial.tar.gz/{CHECKPOINT}")


@on_the_web
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("private/agent.zip?signature=secret", "access is denied"),
        ("absent.zip", "no such file"),
        ("broken.zip?signature=secret", "the transfer"),
        ("trial/", "lists no folders"),
    ],
)
def test_a_failed_download_is_named_without_its_secrets(web, trial, path, cause):
    shutil.make_archive(trial.with_name("broken"), "zip", trial)
    message = refusal(f"{web.replace('://', '://me:secret@')}/{path}")
    assert message.startswith(web) and cause in message and "secret" not in message


@on_the_web
def test_a_config_that_fails_to_arrive_is_not_taken_for_absent(web, trial, monkeypatch):
    def copyfile(self, source, output):
        output.write(source.read(10 if self.path.endswith("params.pkl") else -1))

    monkeypatch.setattr(Handler, "copyfile", copyfile)
    assert refusal(f"{web}/trial/{CHECKPOINT}").startswith(f"{web}/trial/params.pkl: the transfer")


@on_the_web
def test_a_uri_that_a_checkpoint_names_is_never_opened(web, tmp_path, monkeypatch):
    monkeypatch.setattr(Handler, "send_head", lambda self: (tmp_path / "asked").touch())
    checkpoint = shutil.copytree(NEW_STACK.agent_path / "checkpoint_000001", tmp_path / "checkpoint")
    (checkpoint / "rllib_checkpoint.json").write_text(f'{{"ray_version": "2.61.0", "state_file": "{web}/x"}}')
    assert rayvive.load(checkpoint).policy() and not (tmp_path / "asked").exists()


@on_the_web
@pytest.mark.parametrize("is_converted", [False, True])
def test_inspect_shows_no_secret_of_the_address(web, trial, is_converted):
    folder = trial.with_name("converted")
    rayvive.load(trial, **SPACES).save(folder)
    shutil.make_archive(trial.with_name("agent"), "zip", folder if is_converted else trial)
    address = f"{web.replace('://', '://me:secret@')}/agent.zip?signature=secret"
    for flags in ([], ["--json"]):
        output = CliRunner().invoke(cli, ["inspect", address, *flags]).output
        assert "http://<CREDENTIALS>@127.0.0.1" in output and "secret" not in output
