import json

import pytest
from rebuild.wheels import RAYLET, elf, needs_compiler, ray_files, rayvive, read_zip, write_wheel, write_zip

pytestmark = needs_compiler


def findings(wheel, status):
    result = rayvive("audit", "--json", wheel)
    assert result.exit_code == status, result.output
    report = json.loads(result.stdout)
    assert report["passed"] == (status == 0)
    return [(finding["level"], finding["rule"]) for finding in report["findings"]]


def with_raylet_library(folder, content, machine="x86_64", tag=None):
    files = ray_files(machine) | {"ray/_raylet.so": (content, False)}
    return write_wheel(folder, files, tag=tag or f"linux_{machine}")


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("place", ["", "ray-0.8.5.data/purelib/"])
def test_a_whole_wheel_passes_in_either_layout(tmp_path, machine, place):
    files = {place + path: file for path, file in ray_files(machine).items()}
    assert findings(write_wheel(tmp_path, files, tag=f"linux_{machine}"), 0) == []


@pytest.mark.parametrize("path", [RAYLET, "ray/_raylet.so", "ray/dashboard/client/build/index.html"])
def test_a_missing_file_is_named(tmp_path, path):
    files = ray_files()
    del files[path]
    result = rayvive("audit", write_wheel(tmp_path, files))
    assert result.exit_code == 1
    assert f"error [missing] {path} is missing" in result.stdout


def test_a_program_without_its_execute_bit(tmp_path):
    assert findings(write_wheel(tmp_path, ray_files() | {RAYLET: (elf(), False)}), 1) == [
        ("error", "executable")
    ]


@pytest.mark.parametrize(
    ("made_with", "rule"),
    [
        ({"machine": "aarch64"}, "machine"),
        ({"code": "void jump_fcontext(void); void f(void) { jump_fcontext(); }"}, "symbols"),
        ({"exports": ["PyInit_other"]}, "symbols"),
        ({"flags": ["-Wl,--no-as-needed", "-lresolv"]}, "libraries"),
    ],
)
def test_one_faulty_library_fails_the_wheel(tmp_path, made_with, rule):
    assert findings(with_raylet_library(tmp_path, elf(**made_with)), 1) == [("error", rule)]


@pytest.mark.parametrize("length", [0, 10, 200])
def test_a_library_that_is_cut_short(tmp_path, length):
    assert findings(with_raylet_library(tmp_path, elf()[:length]), 1) == [("error", "elf")]


@pytest.mark.parametrize(("page", "unfit"), [(4096, "16K or 64K"), (16384, "with 64K")])
def test_small_alignment_matters_on_arm64_alone(tmp_path, page, unfit):
    flags = [f"-Wl,-z,max-page-size={page}"]
    result = rayvive("audit", with_raylet_library(tmp_path, elf("aarch64", flags=flags), "aarch64"))
    assert result.exit_code == 1
    assert f"{unfit} pages" in result.stdout
    assert findings(with_raylet_library(tmp_path, elf(flags=flags)), 0) == []


def test_jemalloc_on_arm64_is_a_warning(tmp_path):
    content = elf("aarch64") + b"<jemalloc>: Unsupported system page size"
    assert findings(with_raylet_library(tmp_path, content, "aarch64"), 0) == [("warning", "alignment")]


def test_a_tag_that_promises_an_older_glibc_than_is_needed(tmp_path):
    content = elf(code="int getentropy(void *, long); void f(void) { getentropy(0, 0); }")  # new in 2.25
    assert findings(with_raylet_library(tmp_path, content, tag="manylinux2014_x86_64"), 1) == [
        ("error", "glibc")
    ]
    assert findings(with_raylet_library(tmp_path, content, tag="manylinux_2_28_x86_64"), 0) == []


def test_a_tag_that_promises_an_older_c_plus_plus_library_than_is_needed(tmp_path):
    symbol = "_ZSt28__throw_bad_array_new_lengthv"  # new in GCC 11
    code = f"void {symbol}(void); void f(void) {{ {symbol}(); }}"
    wheel = with_raylet_library(
        tmp_path, elf(code=code, flags=["-l:libstdc++.so.6"]), tag="manylinux_2_28_x86_64"
    )
    assert "is untrue: it needs GLIBCXX_3.4.29" in rayvive("audit", wheel).stdout


@pytest.mark.parametrize("change", [{"ray/__init__.py": (b"changed", False)}, {"ray/extra.py": (b"", False)}])
def test_files_must_agree_with_record(tmp_path, change):
    wheel = write_wheel(tmp_path, ray_files())
    assert findings(write_zip(wheel, read_zip(wheel) | change), 1) == [("error", "record")]


def test_a_file_in_record_that_the_wheel_lacks(tmp_path):
    wheel = write_wheel(tmp_path, ray_files() | {"ray/worker.py": (b"", False)})
    files = {path: file for path, file in read_zip(wheel).items() if path != "ray/worker.py"}
    assert findings(write_zip(wheel, files), 1) == [("error", "record")]


@pytest.mark.parametrize("lost", ["/RECORD", ".dist-info/"])
def test_a_wheel_with_no_record(tmp_path, lost):
    wheel = write_wheel(tmp_path, ray_files())
    files = {path: file for path, file in read_zip(wheel).items() if lost not in path}
    assert ("error", "record") in findings(write_zip(wheel, files), 1)


def test_a_wheel_built_under_another_name_cannot_pass_as_ray(tmp_path):
    record = json.dumps({"format_version": 1, "name": "rayvive_standin"}).encode()
    files = ray_files() | {"ray-0.8.5.dist-info/rayvive-build.json": (record, False)}
    assert findings(write_wheel(tmp_path, files), 1) == [("error", "metadata")]


def test_another_project_s_wheel_gets_the_general_checks(tmp_path):
    assert findings(write_wheel(tmp_path, {"m.so": (elf(), False)}, "msgpack-0.6.2"), 0) == []
    wrong = write_wheel(tmp_path, {"m.so": (elf("aarch64"), False)}, "msgpack-0.6.2")
    assert findings(wrong, 1) == [("error", "machine")]


def cut_short(folder):
    wheel = write_wheel(folder, ray_files())
    wheel.write_bytes(wheel.read_bytes()[:5000])
    return wheel


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (cut_short, "the wheel is damaged"),
        (lambda folder: folder, "it holds no wheel"),
        (lambda folder: folder / "ray-0.8.5-cp37-cp37m-linux_x86_64.whl", "cannot be read"),
        (lambda folder: write_zip(folder / "ray.whl", {}), "not a wheel's file name"),
        (lambda folder: write_wheel(folder, {"../escape": (b"", False)}), "leads out of it"),
        (lambda folder: write_wheel(folder, {}, "ray-2.2.0"), "the rules describe Ray 0.8.5"),
    ],
)
def test_bad_input(tmp_path, make, words):
    result = rayvive("audit", make(tmp_path))
    assert result.exit_code == 2
    assert words in result.stderr
