"""A project's folder as a whole: which declarations count, what it imports, and what to install of it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rayvive.errors import RayviveError
from rayvive.outputs import PathLike, user_path
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import Declaration, read_declaration, read_instructions
from rayvive.real_ray.projects.source import Import, project_files, read_imports

_PACKAGE_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_LOCKS = ("poetry.lock", "Pipfile.lock", "uv.lock")
_REQUIREMENTS = re.compile(r"(?i)(.*(requirements?|reqs|freeze).*|requirements/.*)\.(txt|in|pip)")
_NOT_FOR_RUNNING = re.compile(
    r"(?i)(?<![a-z])(dev|develop|docs?|tests?|testing|lint|ci|wandb|build)(?![a-z])"
)
_CONDA_FILE = re.compile(rb"(?m)(?:^|\r)dependencies:")


@dataclass(frozen=True)
class LocalPackage:
    """The project, or a project inside it. `paths` are the folders that go on `sys.path`."""

    name: str
    version: str
    folder: Path
    paths: tuple[Path, ...]
    scripts: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    """What a project's files say.

    Attributes:
        declarations: The most authoritative first.
        packages: The project itself, and then the local projects that it uses.
        imports: Its imports of modules that are neither its own nor Python's.
    """

    root: Path
    files: list[Path]
    declarations: list[Declaration]
    packages: list[LocalPackage]
    imports: list[Import]

    def relative(self, path: Path) -> str:
        """Return a path as it is shown to the user."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)


def read_project(
    path: PathLike, requirement_files: Iterable[PathLike] = (), additions: Sequence[Declaration] = ()
) -> Project:
    """Read a project without running any of it.

    Args:
        path: Its folder.
        requirement_files: Files to read in place of those in which it declares its requirements.
        additions: Requirements that outrank the project's own.

    Raises:
        RayviveError: The folder is no project, or a declaration cannot be read.
    """
    root = user_path(path).resolve()
    if not root.is_dir():
        raise RayviveError(f"{path}: no such folder. Name the folder that holds the project.")
    files = project_files(root)
    imports = [one for file in files if file.suffix in (".py", ".ipynb") for one in read_imports(file, root)]
    if declarations := [read_declaration(_given_file(file, root)) for file in requirement_files]:
        for file in filter(Path.is_file, map(root.joinpath, _PACKAGE_FILES)):
            with suppress(RayviveError):  # it now only gives the project's name and layout
                declarations.append(dataclasses.replace(read_declaration(file), requirements=[], folders=[]))
    else:
        declarations = _declarations_in(root, files)
        if not any(declaration.requirements for declaration in declarations):
            declarations += _declarations_below(root, files)
    if not any(d.requirements for d in declarations) and not any(
        f.suffix in (".py", ".ipynb") for f in files
    ):
        raise RayviveError(
            f"{path}: this is no Python project: it holds no Python file and declares no package. "
            "Name the project's own folder."
        )

    readmes = (
        [] if requirement_files else [f for f in files if f.parent == root and f.stem.lower() == "readme"]
    )
    if not any(one.requirement.specifier for d in declarations for one in d.requirements):
        declarations += [d for d in map(read_instructions, readmes) if d.requirements]
    declarations = [*additions, *declarations]
    packages = [_local_package(root, declarations)]
    unused = {file.parent for file in files if file.name in ("setup.py", "pyproject.toml")} - {root}
    while folder := _next_used(declarations, packages, unused, imports):
        unused.discard(folder)
        outside = [] if folder.is_relative_to(root) else project_files(folder)
        imports += [one for file in outside if file.suffix == ".py" for one in read_imports(file, folder)]
        files += outside
        own = _declarations_in(folder, files)
        packages.append(_local_package(folder, own))
        declarations += [d for d in own if all(d.path != other.path for other in declarations)]

    if any(package.name == packages[0].name for package in packages[1:]):  # a repository around its package
        packages[0] = dataclasses.replace(packages[0], name=f"{packages[0].name}-project")
    imports = [one for one in imports if unused.isdisjoint(one.file.parents)]
    return Project(root, files, declarations, packages, _third_party(imports, files, packages))


def _given_file(name: PathLike, root: Path) -> Path:
    file = user_path(name)
    return (file if file.exists() or not (root / file).exists() else root / file).resolve()


def _declarations_in(folder: Path, files: list[Path]) -> list[Declaration]:
    """Read a folder's own declarations. Of several requirement or conda files, the plainest name wins."""
    own = {
        file.relative_to(folder).as_posix(): file
        for file in files
        if file.parent in (folder, folder / "requirements")
    }
    names = sorted((name for name in own if not _NOT_FOR_RUNNING.search(name)), key=lambda n: (len(n), n))
    requirements = [name for name in names if _REQUIREMENTS.fullmatch(name)]
    conda = [n for n in names if n.lower().endswith((".yml", ".yaml")) and _is_conda_file(own[n])]
    chosen = ["requirements.txt"] if "requirements.txt" in own else requirements
    chosen += [name for name in (*_PACKAGE_FILES, "Pipfile") if name in own]
    chosen += [name for name in conda if name.startswith("environment.")][:1] or conda[:1]
    return [read_declaration(own[name]) for name in (*chosen, *_LOCKS) if name in own]


def _is_conda_file(file: Path) -> bool:
    """Looked for in bytes, so that a YAML file of another kind is never parsed. PowerShell writes UTF-16."""
    return bool(_CONDA_FILE.search(file.read_bytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")))


def _declarations_below(root: Path, files: list[Path]) -> list[Declaration]:
    """Find the declarations of a project that keeps them in a subfolder: the nearest that name Ray."""
    folders = {file.parent for file in files if 0 < len(file.relative_to(root).parts) - 1 <= 2}
    for folder in sorted(folders, key=lambda folder: (len(folder.parts), folder)):
        if not _NOT_FOR_RUNNING.search(str(folder.relative_to(root))):
            with suppress(RayviveError):
                found = _declarations_in(folder, files)
                if any(one.name == "ray" for declaration in found for one in declaration.requirements):
                    return found
    return []


def _local_package(folder: Path, declarations: list[Declaration]) -> LocalPackage:
    own = [declaration for declaration in declarations if declaration.path.parent == folder]
    name = next((d.name for d in own if d.name), folder.name)
    name = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"
    if not any(d.name for d in own) and known.is_known(name):  # a folder `gym` is not that package
        name += "-project"
    version = "0"
    with suppress(InvalidVersion):
        version = str(Version(next((d.version for d in own if d.version), version)))
    source = (folder / next((d.source_folder for d in own if d.source_folder), "src")).resolve()
    has_source = source.is_dir() and source.is_relative_to(folder) and source != folder
    paths = (source, folder) if has_source else (folder,)
    return LocalPackage(name, version, folder, paths, tuple(script for d in own for script in d.scripts))


def _next_used(
    declarations: list[Declaration], packages: list[LocalPackage], unused: set[Path], imports: list[Import]
) -> Path | None:
    """Return a further local project: one that is required by path, or that the code in use imports."""
    taken = {package.folder for package in packages}
    for declaration in declarations:
        for folder in [*declaration.folders, *({declaration.path.parent} & unused)]:
            if folder not in taken:
                return folder
    modules = {one.module for one in imports if unused.isdisjoint(one.file.parents) and not one.is_optional}
    for folder in sorted(unused):
        holds = {
            file.parent.name for pattern in ("*", "src/*") for file in folder.glob(f"{pattern}/__init__.py")
        }
        if not modules.isdisjoint(holds - known.STDLIB - {"ray"}) or any(
            one.module == "ray" and folder in one.file.parents for one in imports if "ray" not in modules
        ):
            return folder
    return None


def _third_party(imports: list[Import], files: list[Path], packages: list[LocalPackage]) -> list[Import]:
    """Scripts often extend `sys.path`, so any of the project's files may be what an unknown name means."""
    code = [file for file in files if file.suffix in (".py", ".pyx", ".so")]
    folders = {folder for file in code for folder in file.parents}
    roots = {package.folder for package in packages}
    places = {file.with_name(file.name.partition(".")[0]) for file in code}
    places |= {folder for folder in folders if any(folder.is_relative_to(root) for root in roots)}
    names = {place.name for place in places}
    paths = [path for package in packages for path in package.paths]

    def is_local(one: Import) -> bool:
        if known.package_of(one.module) is None:
            return one.module in names
        nearby = (folder / one.module for folder in (one.file.parent, *paths))
        return any(
            place in places and place != one.file.with_suffix("") and not _is_namespace(place)
            for place in nearby
        )

    return [one for one in imports if one.module not in known.STDLIB and not is_local(one)]


def _is_namespace(place: Path) -> bool:
    """A folder with no `__init__.py`, such as `wandb/`, loses to an installed package of its name."""
    return place.is_dir() and not (place / "__init__.py").exists()
