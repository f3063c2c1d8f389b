"""The manual's examples run, and its commands, flags, make targets and links exist."""

import ast
import re
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from places import AGENTS, RECORDED, ROOT

from rayvive import __version__
from rayvive.cli.main import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The other pages' examples need a framework, Docker or the reader's own files; they have their own tests.
NEED_NOTHING = ("README", "loading", "acting", "formats")
SELF_CONTAINED = [page for page in PAGES if page.stem in NEED_NOTHING]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page, program):
    """The arguments of each line in a shell block that starts with `program`."""
    for language, code in blocks(page):
        prompt = r"\$ " if language == "console" else ""
        if language in ("sh", "console"):
            for line in re.findall(rf"^{prompt}{program} (.*)", code.replace("\\\n", " "), re.MULTILINE):
                yield shlex.split(re.split(r" (?:\||&&|>) ", line)[0], comments=True)


def output_of(line):
    result = CliRunner().invoke(cli, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.output


def run_examples(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in re.findall(r"^rayvive .*", code, re.MULTILINE):
                output_of(line)
        elif language == "console":
            for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", code, re.MULTILINE):
                pattern = ".*".join(re.escape(part.strip()) for part in shown.split("[...]"))
                assert re.fullmatch(pattern, output := output_of(line).strip(), re.DOTALL), output


@each(SELF_CONTAINED)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    (tmp_path / "agents").symlink_to(AGENTS)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.needs("tensorflow")
def test_the_walk_through_goes_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RECORDED / "ray085_ppo_walk_through", tmp_path / "old-project"))
    run_examples(ROOT / "docs" / "getting-started.md")
    assert (tmp_path / "old-project" / "playing.mp4").stat().st_size


@each(PAGES)
def test_commands_and_flags_exist(page):
    for name, *arguments in commands(page, "rayvive"):
        command = cli if name.startswith("-") else cli.get_command(None, name)
        assert command is not None, name
        known = {"--help"}.union(*(option.opts + option.secondary_opts for option in command.params))
        if name == "run":  # what follows the script is the script's own
            arguments = arguments[: next(i for i, word in enumerate(arguments) if word.endswith(".py"))]
        assert {word.split("=")[0] for word in arguments if word.startswith("--")} <= known


@pytest.mark.needs_tool("make")
def test_make_targets_exist():
    named = {word for page in PAGES for words in commands(page, "make") for word in words if "=" not in word}
    named.update(*(re.findall(r"`make ([a-z][a-z0-9-]*)[ `]", page.read_text()) for page in PAGES))
    done = subprocess.run(["make", "--dry-run", *named], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_page_of_errors_quotes_real_messages():
    sources = [ast.parse(path.read_text()) for path in (ROOT / "src").rglob("*.py")]
    texts = [node.value for tree in sources for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    page = (ROOT / "docs" / "limits.md").read_text()
    cells = re.findall(r"^\| (`.*?`) \|", page.partition("| The message has")[2], re.MULTILINE)
    phrases = re.findall("`(.*?)`", " ".join(cells))
    assert phrases and [each for each in phrases if not any(each in str(text) for text in texts)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_changelog_begins_with_this_version():
    assert (
        re.findall(r"^## (.*)", (ROOT / "docs" / "changelog.md").read_text(), re.MULTILINE)[0] == __version__
    )
