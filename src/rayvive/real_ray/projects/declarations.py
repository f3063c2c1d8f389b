"""Readers of the files in which a project declares its packages. None of the project's code is run."""

from __future__ import annotations

import configparser
import json
import re
import tempfile
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pip_requirements_parser import RequirementsFile
from poetry.core.constraints.version import parse_constraint

from rayvive.errors import RayviveError
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.source import parse_python, setup_arguments

# Stands for the file of a requirement that the user typed.
COMMAND_LINE = Path("--with")

_CONDA_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>[\w.-]+)\s*(?:(?P<operator>[<>=!~]*)\s*(?P<version>[\d*][\w.*+,<>!|]*(?:(?<=[<>!])=[\w.*]+)*))?"
    r"(?:[= ]\s*(?P<build>[\w*.]+)(?:\s+[\w/-]+)?)?"
)
_TABLE_HEADING = re.compile(r"Package\s+Version.*|-+(\s+-+)+")
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@|(?<=https://)[^/@\s]+@")
# What `pip freeze` prints besides packages. An interrupted uninstall leaves a name such as `-rotobuf`.
_FREEZE_NOISE = re.compile(r"[-~][\w.-]*==\d\S*|Warning: cannot find svn location .*")
_TRAILING_INDEX = re.compile(r"\s+(?:-[fi]|--find-links|--(?:extra-)?index-url)[ =]+\S+")
_PIP_INSTALL = re.compile(rb"\bpip3? install\b((?:\\\r?\n|(?!\. )[^\n`])*)")
_PIN = re.compile(rb"""[\s"']([A-Za-z](?:[\w.-]*\w)?)(?:\[[\w, -]*\])?==(\d+(?:\.\d+)*)(?!\.?[\w*])""")
_INDEX_OPTIONS = {"index_url", "extra_index_urls", "find_links"}


def without_credentials(text: str) -> str:
    """Remove the user, password or token from each URL in a text."""
    return _CREDENTIALS.sub("", text)


def exact_version(specifiers: SpecifierSet) -> Version | None:
    """Return the version of a pin such as `==1.2`."""
    exact = (one.version for one in specifiers if one.operator == "==" and "*" not in one.version)
    return next(map(Version, exact), None)


@dataclass(frozen=True)
class Declared:
    """One requirement of a project.

    Attributes:
        requirement: As it was declared, with no local version label such as `+cu111`.
        text: How to show it.
        is_optional: It comes from an extra, a constraint or a lock. It then gives the version of a package
            that is needed for another reason.
        may_be_native: conda installs it, and nothing shows that it is a Python package.
    """

    requirement: Requirement
    text: str
    is_optional: bool = False
    may_be_native: bool = False

    @property
    def name(self) -> str:
        """The name under which it is installed."""
        return known.index_name(self.requirement.name)

    def is_named(self, name: str) -> bool:
        """Return whether the project itself spells it so, save for case and punctuation."""
        return canonicalize_name(re.split(r"[^\w.-]", self.text)[0]) == name


@dataclass
class Declaration:
    """What one file declares, with the files that it includes.

    Attributes:
        folders: The local projects that it requires, as in `-e ./simulator`.
        indexes: Whether it names a package index of its own.
        source_folder: The folder that holds the project's packages, relative to the file.
        scripts: Its console scripts, as `name = module:function`.
        is_computed: Only running it would give its requirements.
    """

    path: Path
    requirements: list[Declared] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    python: SpecifierSet = field(default_factory=SpecifierSet)
    indexes: bool = False
    name: str | None = None
    version: str | None = None
    source_folder: str | None = None
    scripts: list[str] = field(default_factory=list)
    has_extensions: bool = False
    is_computed: bool = False


def read_declaration(path: Path) -> Declaration:
    """Read a requirements file, `setup.py`, `setup.cfg`, `pyproject.toml`, a Pipfile, a lock or a conda file.

    Raises:
        RayviveError: The file, or a requirement in it, cannot be read.
    """
    readers = {
        ".py": _read_setup_py,
        ".cfg": _read_setup_cfg,
        ".toml": _read_pyproject,
        ".lock": _read_lock,
        ".yml": _read_conda,
        ".yaml": _read_conda,
    }
    reader = _read_pipfile if path.name == "Pipfile" else readers.get(path.suffix.lower(), _read_requirements)
    declaration = Declaration(path)
    try:
        reader(declaration)
    except OSError as error:
        raise RayviveError(f"{error.filename or path}: cannot be read ({error.strerror}).") from error
    except (ValueError, TypeError, AttributeError, SyntaxError, configparser.Error, yaml.YAMLError) as error:
        cause = without_credentials(" ".join(str(error).split()))
        raise RayviveError(
            f"{path}: cannot be read ({cause}). Correct it, or name another file with --requirements."
        ) from error
    return declaration


def read_requirement(text: str) -> Declaration:
    """Read one requirement that the user typed. A path is relative to the current folder."""
    declaration = Declaration(COMMAND_LINE)
    _add_lines(declaration, [text])
    return declaration


def read_instructions(path: Path) -> Declaration:
    """Read the pins in a README's `pip install` commands. They give versions, and install nothing.

    A package with several pins is skipped, and so is Ray, whose release is chosen by other rules.
    """
    commands = b" ".join(_PIP_INSTALL.findall(path.read_bytes()))
    pins: dict[str, set[str]] = {}
    for name, version in _PIN.findall(commands):
        pins.setdefault(known.index_name(name.decode()), set()).add(version.decode())
    declaration = Declaration(path)
    for name, (version, *others) in pins.items():
        if name != "ray" and not others:
            with suppress(InvalidRequirement):
                _add(declaration, f"{name}=={version}", is_optional=True)
    return declaration


# Requirements files


def _read_requirements(declaration: Declaration) -> None:
    _add_file(declaration, declaration.path, declaration.path, is_optional=False)


def _add_lines(declaration: Declaration, lines: Iterable[str] | str, is_optional: bool = False) -> None:
    """Add lines in the syntax of a requirements file, which conda files and `setup.py` also hold."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8-sig") as file:
        print(*([lines] if isinstance(lines, str) else lines), sep="\n", file=file, flush=True)
        _add_file(declaration, Path(file.name), declaration.path, is_optional)


def _add_file(
    declaration: Declaration, file: Path, origin: Path, is_optional: bool, parents: tuple[Path, ...] = ()
) -> None:
    """Add the lines of `file`. Its paths are relative to `origin`, which messages name."""
    if file.resolve() in parents:
        return
    file.stat()  # for the usual OSError, in place of the parser's own
    parsed = RequirementsFile.from_file(str(file))
    for line in parsed.requirements:
        if line.link is None:
            marker = f"; {line.marker}" if line.marker else ""
            _add(declaration, f"{line.req}{marker}", is_optional)
        else:
            _add_link(declaration, line.req, line.link.url, origin.parent, is_optional)
    for line in parsed.invalid_lines:
        if not _add_irregular(declaration, line.line.strip(), is_optional):
            place = f"{origin}, line {line.line_number}" if file == origin else origin
            raise RayviveError(
                f"{place}: {without_credentials(line.line.strip())!r} is not a requirement. "
                "Correct it, or name another file with --requirements."
            )
    for line in parsed.options:
        if _FREEZE_NOISE.fullmatch(line.line.strip()):
            continue
        declaration.indexes |= not _INDEX_OPTIONS.isdisjoint(line.options)
        for option, only_versions in (("requirements", is_optional), ("constraints", True)):
            for name in line.options.get(option, ()):
                included = origin.parent / name
                _add_file(declaration, included, included, only_versions, (*parents, file.resolve()))


def _add(declaration: Declaration, text: str, is_optional: bool, may_be_native: bool = False) -> None:
    requirement = Requirement(text)
    shown = without_credentials(requirement.url or f"{requirement.name}{requirement.specifier}")
    requirement.specifier = SpecifierSet(re.sub(r"\+[\w.]+", "", str(requirement.specifier)))
    if known.index_name(requirement.name) == "ray":  # 1.0.1.post1 is the release 1.0.1
        requirement.specifier = SpecifierSet(re.sub(r"\.post\d+", "", str(requirement.specifier)))
    pin, unrelated = (
        exact_version(requirement.specifier),
        known.UNRELATED_VERSIONS.get(requirement.name.lower()),
    )
    if pin and unrelated and SpecifierSet(unrelated).contains(pin, prereleases=True):
        requirement.specifier = SpecifierSet()
    declaration.requirements.append(Declared(requirement, shown, is_optional, may_be_native))


def _add_link(
    declaration: Declaration, named: Requirement | None, url: str, folder: Path, is_optional: bool
) -> None:
    url = re.sub(r"^git\+git@([^:/]+):", r"git+ssh://git@\1/", url)
    parts = urlsplit(url)
    place = folder / unquote(parts.path).partition("[")[0]
    is_local = parts.scheme in ("", "file")
    if is_local and place.is_dir():
        declaration.folders.append(place.resolve())
    elif named and (named.name == "ray" or (is_local and not place.exists())):
        # conda's `pip freeze` names the folder in which each package was built.
        wheel = re.search(r"-(\d[\w.]*)(?:\+[\w.]+)?-[^/]+\.whl$", unquote(parts.path).rpartition("/")[2])
        _add(
            declaration,
            f"{named.name}=={wheel[1]}" if wheel else f"{named.name}{named.specifier}",
            is_optional,
        )
    else:
        stem = Path(parts.path.partition("@")[0]).name.removesuffix(".git")
        name = named.name if named else re.sub(r"[\W_]+", "-", stem).strip("-")
        _add(declaration, f"{name} @ {place.resolve().as_uri() if is_local else url}", is_optional)


def _add_irregular(declaration: Declaration, line: str, is_optional: bool) -> bool:
    """Add a line that pip refuses today: from `conda list`, `pip list`, or with a bound like `>=1.2.*`."""
    if _TABLE_HEADING.fullmatch(line) or _FREEZE_NOISE.fullmatch(line):
        return True
    line, indexes = _TRAILING_INDEX.subn("", line)
    declaration.indexes |= bool(indexes)
    line = re.sub(r"(?<=\d)[-+~.]?(?:ubuntu|build|dfsg)[\w.+~-]*$", "", line)  # from the system's Python
    try:
        _add(declaration, re.sub(r"([<>]=?\s*[\d.]*\d)\.\*?(?![\w*])", r"\1", line), is_optional)
    except InvalidRequirement:
        match = _CONDA_SPEC.fullmatch(line)
        if not (match and match["version"] and match["operator"] in ("", "=")):
            return False
        _add_conda(declaration, line, is_conda=match["build"] is not None)
    return True


# conda


def _read_conda(declaration: Declaration) -> None:
    for entry in (yaml.safe_load(declaration.path.read_bytes()) or {}).get("dependencies") or ():
        if isinstance(entry, dict):
            _add_lines(declaration, [re.sub(r"^-r\s*file:", "-r ", line) for line in entry.get("pip") or ()])
        else:
            _add_conda(declaration, str(entry), is_conda=True)


def _add_conda(declaration: Declaration, text: str, is_conda: bool) -> None:
    match = _CONDA_SPEC.fullmatch(re.sub(r"\s*([,|][<>=!]*)\s*", r"\1", text.strip().replace(", ", ",")))
    if match is None:
        raise ValueError(f"{text!r} is not a conda requirement")
    name, operator, version = match["name"].strip("_"), match["operator"], match["version"]
    if not version or "|" in version:
        specifier = ""
    elif operator in ("", "="):  # to conda, `=1.2` is any 1.2.x
        is_prefix = is_conda and not match["build"] and re.fullmatch(r"\d+(\.\d+)?", version)
        specifier = f"=={version}.*" if is_prefix else "==" + re.sub(r"(?<=\d)\*", ".*", version)
    else:
        specifier = operator + version
    if name == "python":
        declaration.python = SpecifierSet(re.sub(r"^==(\d+\.\d+).*", r"==\1.*", specifier))
        return
    may_be_native = is_conda and not re.search(r"py(\d|h|_|pi)", match["build"] or "")
    try:
        _add(declaration, name + specifier, False, may_be_native)
    except InvalidRequirement:  # a version such as OpenSSL's 1.1.1l
        _add(declaration, name, False, may_be_native)


# setuptools


def _read_setup_py(declaration: Declaration) -> None:
    arguments = setup_arguments(parse_python(declaration.path.read_bytes()))
    _add_setup_arguments(declaration, arguments)
    declaration.is_computed = arguments.get("install_requires", ()) is None


def _read_setup_cfg(declaration: Declaration) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(declaration.path.read_text("utf-8-sig"))
    sections = {name: dict(parser[name]) for name in parser.sections()}
    options = sections.get("options", {})
    folders = (line.partition("=") for line in options.get("package_dir", "").splitlines() if line)
    requires = re.sub(r"^file:\s*", "-r ", options.get("install_requires", ""))
    arguments = {
        **sections.get("metadata", {}),
        **options,
        # On one line, a semicolon separates requirements. Old setuptools allowed no marker there.
        "install_requires": requires if "\n" in requires else re.split(r";(?![^;]*[\"'])", requires),
        "package_dir": {package.strip(): folder.strip() for package, _, folder in folders},
        "extras_require": sections.get("options.extras_require"),
        "entry_points": sections.get("options.entry_points"),
    }
    _add_setup_arguments(declaration, arguments)


def _add_setup_arguments(declaration: Declaration, arguments: Mapping[str, Any]) -> None:
    _add_lines(declaration, arguments.get("install_requires") or ())
    for lines in (arguments.get("extras_require") or {}).values():
        _add_lines(declaration, lines or (), is_optional=True)
    declaration.name, declaration.version = arguments.get("name"), arguments.get("version")
    declaration.python = SpecifierSet(
        re.sub(r"([<>]=?[\d. ]+)\.\*", r"\1", arguments.get("python_requires") or "")
    )
    declaration.source_folder = (arguments.get("package_dir") or {}).get("")
    declaration.has_extensions = "ext_modules" in arguments
    if isinstance(entry_points := arguments.get("entry_points"), dict):
        scripts = entry_points.get("console_scripts") or []
        declaration.scripts = scripts.strip().splitlines() if isinstance(scripts, str) else list(scripts)


# pyproject.toml, Pipfile and their locks


def _read_pyproject(declaration: Declaration) -> None:
    document = tomllib.loads(declaration.path.read_text("utf-8-sig"))
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry, setuptools = tools.get("poetry", {}), tools.get("setuptools", {})
    scripts = {**poetry.get("scripts", {}), **project.get("scripts", {})}
    arguments = {
        "name": project.get("name", poetry.get("name")),
        "version": project.get("version", poetry.get("version")),
        "install_requires": project.get("dependencies"),
        "extras_require": project.get("optional-dependencies"),
        "python_requires": project.get("requires-python"),
        "package_dir": setuptools.get("package-dir"),
        "entry_points": {"console_scripts": [f"{name} = {target}" for name, target in scripts.items()]},
    }
    _add_setup_arguments(declaration, arguments)
    _add_table(declaration, poetry.get("dependencies", {}), is_optional=False)
    groups = [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]
    for table in (poetry.get("dev-dependencies", {}), *groups):
        _add_table(declaration, table, is_optional=True)


def _read_pipfile(declaration: Declaration) -> None:
    document = tomllib.loads(declaration.path.read_text("utf-8-sig"))
    _add_table(declaration, document.get("packages", {}), is_optional=False)
    _add_table(declaration, document.get("dev-packages", {}), is_optional=True)


def _read_lock(declaration: Declaration) -> None:
    text = declaration.path.read_text("utf-8-sig")
    if declaration.path.name == "Pipfile.lock":
        versions = {name: entry.get("version") for name, entry in json.loads(text).get("default", {}).items()}
    else:
        versions = {entry["name"]: entry.get("version") for entry in tomllib.loads(text).get("package", ())}
    _add_table(declaration, {name: version for name, version in versions.items() if version}, True)


def _add_table(declaration: Declaration, table: Mapping[str, Any], is_optional: bool) -> None:
    """Add Poetry's or Pipenv's table of packages. An entry is a version, a table, or a list of tables."""
    for name, value in table.items():
        for entry in value if isinstance(value, list) else [value]:
            details = entry if isinstance(entry, dict) else {"version": entry}
            optional = is_optional or details.get("optional", False)
            url = details.get("path") or details.get("url") or details.get("file")
            if "git" in details:
                revision = next(
                    (f"@{details[k]}" for k in ("rev", "tag", "branch", "ref") if k in details), ""
                )
                url = f"git+{details['git'].removeprefix('git+')}{revision}"
            specifier = _poetry_specifier(details.get("version", "*"))
            if name == "python":
                declaration.python = SpecifierSet(re.sub(r"^==(\d+\.\d+).*", r"==\1.*", specifier))
            elif url:
                _add_link(declaration, Requirement(name), url, declaration.path.parent, optional)
            else:
                extras = f"[{','.join(details['extras'])}]" if details.get("extras") else ""
                markers = [f"({details['markers']})"] if "markers" in details else []
                markers += [f"sys_platform == '{details['platform']}'"] if "platform" in details else []
                marker = f"; {' and '.join(markers)}" if markers else ""
                _add(declaration, f"{name}{extras}{specifier}{marker}", optional)


def _poetry_specifier(text: str) -> str:
    """Translate `^1.2` and the like. Of alternatives, which pip's syntax lacks, the last is taken."""
    specifier = str(parse_constraint(text)).rpartition("||")[2].strip()
    return "" if specifier == "*" else f"=={specifier}" if specifier[0].isdigit() else specifier
