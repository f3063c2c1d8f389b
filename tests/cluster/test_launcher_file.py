import shlex
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rayvive.cli.main import cli
from rayvive.cluster.check import check_config
from rayvive.cluster.launcher_file import launcher_text
from rayvive.cluster.plan import ClusterPlan

IMAGE = "example.org/team/rayvive:rllib"
GCP = ["--provider", "gcp", "--project", "my-project"]
AWS = ["--provider", "aws"]
WHEEL = "rayvive-1.0-py3-none-any.whl"
PINS = ["--python", "3.11.9", "--ray", "2.61.0", "--package", f"https://example.org/{WHEEL}"]
VARIANTS = [
    [*GCP, "--image", IMAGE],
    [*GCP, "--image", IMAGE, "--arch", "arm64", "--on-demand", "--zone", "europe-west4-a"],
    [*GCP, "--image", IMAGE, "--tpu", "v3-8", "--resource", "TPU=4", "--min-workers", "2"],
    [*GCP, "--image", IMAGE, "--tpu", "v5litepod-4", "--worker-image", "example.org/tpu:1", *PINS],
    [*GCP, "--no-docker", "--tpu", "v2-8", *PINS],
    [*AWS, "--image", IMAGE],
    [*AWS, "--image", IMAGE, "--arch", "arm64", "--resource", "simulator"],
    [*AWS, "--no-docker", *PINS],
]


def run(*arguments):
    return CliRunner().invoke(cli, ["cluster", *map(str, arguments)])


def written(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout)


def node(config, name):
    return config["available_node_types"][name]["node_config"]


@pytest.mark.needs("ray", "jsonschema")
@pytest.mark.parametrize("arguments", VARIANTS, ids=" ".join)
def test_written_files_have_no_findings(arguments):
    assert check_config(written(*arguments)) == []


@pytest.mark.needs("ray", "jsonschema")
def test_rays_own_validation_accepts_written_files(tmp_path):
    for index, arguments in enumerate(VARIANTS):
        assert run(*arguments, "-o", tmp_path / f"{index}.yaml").exit_code == 0
    validate = (
        "import sys, yaml\n"
        "from ray.autoscaler._private.util import prepare_config, validate_config\n"
        "for name in sys.argv[1:]:\n"
        "    validate_config(prepare_config(yaml.safe_load(open(name))))\n"
        "    print('valid')"
    )
    done = subprocess.run(
        [sys.executable, "-c", validate, *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert done.stdout.split() == ["valid"] * len(VARIANTS), done.stderr


@pytest.mark.parametrize("arguments", VARIANTS, ids=" ".join)
def test_commands_are_valid_shell(arguments):
    config = written(*arguments)
    commands = [command for key in config if key.endswith("_commands") for command in config[key]]
    assert subprocess.run(["bash", "-n"], input="\n".join(commands), text=True).returncode == 0


def test_only_workers_can_be_taken_away():
    gcp, aws = written(*GCP, "--image", IMAGE), written(*AWS, "--image", IMAGE)
    assert "scheduling" not in node(gcp, "head")
    assert node(gcp, "worker")["scheduling"] == [{"preemptible": True}]
    assert "InstanceMarketOptions" not in node(aws, "head")
    assert node(aws, "worker")["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert "InstanceMarketOptions" not in node(written(*AWS, "--image", IMAGE, "--on-demand"), "worker")


def test_arm64_chooses_arm_machines_and_boot_images():
    gcp, aws = (written(*cloud, "--image", IMAGE, "--arch", "arm64") for cloud in (GCP, AWS))
    for name in ("head", "worker"):
        assert node(gcp, name)["machineType"].startswith("t2a-")
        assert node(gcp, name)["disks"][0]["initializeParams"]["sourceImage"].endswith("arm64")
        assert node(aws, name)["InstanceType"].startswith("m7g.")
        assert "/arm64/" in node(aws, name)["ImageId"]


def test_tpu_workers_run_the_image_and_declare_their_resource():
    config = written(*GCP, "--image", IMAGE, "--tpu", "v3-8")
    assert config["available_node_types"]["worker"]["resources"]["TPU"] == 1
    assert node(config, "worker")["acceleratorType"] == "v3-8"
    assert "machineType" in node(config, "head")
    assert config["docker"]["image"] == IMAGE
    assert config["worker_setup_commands"] == []


def test_a_node_without_the_image_is_pinned_by_one_command():
    package = "rayvive[rllib] @ https://example.org/it's $(here).whl"
    config = written(*GCP, "--image", IMAGE, "--worker-image", "ubuntu:24.04", *PINS, "--package", package)
    (command,) = config["worker_setup_commands"]
    assert {"3.11.9", "ray[rllib]==2.61.0", package} <= set(shlex.split(command))


def test_a_wheel_on_this_machine_is_sent_to_the_nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / WHEEL).write_text("wheel")
    arguments = [*AWS, "--no-docker", *PINS, "--package", WHEEL]
    config = written(*arguments)
    ((there, here),) = config["file_mounts"].items()
    assert here == str(tmp_path / WHEEL)
    assert f"rayvive[rllib] @ {there}" in shlex.split(config["worker_setup_commands"][0])
    assert run(*arguments, "-o", WHEEL, "--force").exit_code == 2
    assert (tmp_path / WHEEL).read_text() == "wheel"


@pytest.mark.parametrize(
    ("cloud", "zone", "region"),
    [
        (AWS, "eu-central-1b", "eu-central-1"),
        (AWS, "us-gov-west-1a", "us-gov-west-1"),
        (AWS, "us-west-2-lax-1a", "us-west-2"),
        (AWS, "us-east-1a,us-east-1b", "us-east-1"),
        (GCP, "europe-west10-a", "europe-west10"),
    ],
)
def test_a_zone_gives_its_region(cloud, zone, region):
    assert written(*cloud, "--image", IMAGE, "--zone", zone)["provider"]["region"] == region


@pytest.mark.parametrize(("machine", "cpus", "notes"), [("n2-custom-8-4096", 8, 0), ("a2-highgpu-1g", 1, 1)])
def test_cpus_that_the_machine_s_name_does_not_give_are_noted(machine, cpus, notes):
    result = run(*GCP, "--image", IMAGE, "--worker-machine", machine)
    assert yaml.safe_load(result.stdout)["available_node_types"]["worker"]["resources"] == {"CPU": cpus}
    assert result.stderr.count("--resource CPU=N") == notes


@pytest.mark.parametrize("name", ["no", "007", "1e3", "null", "2020-05-01", "0x1f"])
def test_names_that_look_like_other_values_stay_text(name):
    config = written("--provider", "gcp", "--project", name, "--name", name, "--image", IMAGE)
    assert (config["cluster_name"], config["provider"]["project_id"]) == (name, name)


@given(st.text(min_size=1).filter(str.isprintable))
def test_any_printable_id_stays_text(text):
    plan = ClusterPlan("gcp", IMAGE, project=text, head_machine=text, machine_image=text, resources={text: 1})
    config = yaml.safe_load(launcher_text(plan))
    assert config["provider"]["project_id"] == node(config, "head")["machineType"] == text
    assert config["available_node_types"]["worker"]["resources"][text] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--provider"),
        (AWS, "--image"),
        (["--provider", "gcp", "--image", IMAGE], "--project"),
        ([*AWS, "--image", IMAGE, "--name", "a; touch b"], "--name"),
        ([*AWS, "--image", "image $(true)"], "--image"),
        ([*AWS, "--image", IMAGE, "--region", "one\ntwo"], "control character"),
        ([*AWS, "--image", IMAGE, "--tpu", "v3-8"], "Only GCP"),
        ([*AWS, "--image", IMAGE, "--min-workers", "3"], "--max-workers 2"),
        ([*AWS, "--image", IMAGE, "--resource", "TPU=half"], "NAME=WHOLE_NUMBER"),
        ([*AWS, "--no-docker", "--python", "3"], "--python"),
        ([*AWS, "--no-docker", *PINS, "--python", "3.11.2"], "has no 3.11.2"),
        ([*GCP, "--image", IMAGE, "--region", "us-east1", "--zone", "us-west1-a"], "not in region"),
        ([*GCP, "--image", IMAGE, "--region", "europe-west1", "--zone", "europe-west10-a"], "not in region"),
        ([*AWS, "--image", IMAGE, "--zone", "us-west-2"], "a zone such as us-west-2a"),
        ([*AWS, "--image", IMAGE, "--zone", "us-west-2a,us-east-1a"], "a zone such as"),
        ([*AWS, "--image", IMAGE, "--region", "us-west-2a"], "a region such as"),
        ([*GCP, "--image", IMAGE, "--zone", "us-central1"], "a zone such as us-central1-b"),
        ([*GCP, "--image", IMAGE, "--region", "us-central1-a"], "a region such as"),
        ([*AWS, "--image", IMAGE, "--worker-machine", "c7gn.large"], "--arch arm64"),
        ([*GCP, "--image", IMAGE, "--arch", "arm64", "--head-machine", "t2d-standard-2"], "--arch amd64"),
        ([*GCP, "--image", IMAGE, "--tpu-runtime", "v2-alpha"], "Pass --tpu"),
        ([*AWS, "--image", IMAGE, "--ray", "2.61.0"], "do not run --image"),
        ([*AWS, "--image", IMAGE, "--resource", "A=1", "--resource", "A=2"], "twice"),
        ([*AWS, "--no-docker", *PINS, "--package", f"dist/{WHEEL}"], "no such file"),
        (["--check", "cluster.yaml"], "no other option"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(tmp_path, arguments, cause):
    result = run(*arguments, "-o", tmp_path / "cluster.yaml")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.stderr


@pytest.mark.parametrize("nodes", [["--no-docker"], ["--image", IMAGE, "--worker-image", "ubuntu:24.04"]])
@pytest.mark.parametrize("name", [None, "rayvive", "rayvive[rllib]==1.0", "Rayvive (>=1)", "rayvive-nodes"])
def test_nodes_never_install_by_name(nodes, name):
    result = run(*AWS, *nodes, *(["--package", name] if name else []))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "on no public index" in result.stderr


@pytest.mark.parametrize("name", ["a b.whl", "$(touch x).whl", "a;b@c.whl", "rayvive-1.0 (1).whl"])
def test_a_file_name_that_the_launcher_would_not_quote_is_refused(tmp_path, name):
    (tmp_path / name).write_text("wheel")
    result = run(*AWS, "--no-docker", *PINS, "--package", tmp_path / name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "may hold only" in result.stderr


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    target = tmp_path / "cluster.yaml"
    target.write_text("mine")
    assert run(*GCP, "--image", IMAGE, "-o", target).exit_code == 2
    assert target.read_text() == "mine"
    assert run(*GCP, "--image", IMAGE, "-o", target, "--force").exit_code == 0
    assert yaml.safe_load(target.read_text())["cluster_name"] == "rayvive"
