"""Users' own classes: finding them, checking their settings, and knowing when their code changes.

A class is named as `folder/file.py:Class` in the project, or by an installed entry point. It is a
dataclass, whose fields are its settings.
"""

import ast
import dataclasses
import hashlib
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import Field, PydanticSchemaGenerationError, create_model

from cvqa.core.data_files import loading, read_so_far, recording
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.core.section import Section, validate

Group = Literal["experts", "routers", "pooling", "baselines", "scoring"]
Base = TypeVar("Base")

_IN_FILE = re.compile(r"(\./)?(?P<path>([\w-]+/)*[\w-]+\.py):(?P<name>\w+)")
_ROOT = ContextVar[Path | None]("root", default=Path())


@contextmanager
def code_from(root: Path | None) -> Iterator[None]:
    """Look for users' files in `root`, and not in the working directory. With None, run none."""
    token = _ROOT.set(root)
    try:
        yield
    finally:
        _ROOT.reset(token)


def code_root() -> Path | None:
    return (root := _ROOT.get()) and root.resolve()


def check_name(group: Group, name: object, own: Collection[str], what: str) -> str:
    """For a validator of parameters. It runs none of the user's code."""
    if isinstance(name, str) and (name in own or _IN_FILE.fullmatch(name) or _entry(group, name)):
        return name
    installed = [entry.name for entry in entry_points(group=f"cvqa.{group}")]
    raise ValueError(
        f"{name!r} is not {what}. Choose from {', '.join([*own, *installed])}, or name a class in "
        "the project, as in methods/mine.py:Mine"
    )


def load_class(group: Group, name: str, base: type[Base]) -> type[Base]:
    kind = _import(group, name)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise CvqaError(f"{name} must name a subclass of {base.__name__} from cvqa.extend.")
    if lacking := getattr(kind, "__abstractmethods__", None):
        raise CvqaError(f"{name} must define {' and '.join(sorted(lacking))}.")
    return kind


def check_settings(kind: type, base: type, given: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Every setting of the class, with its default where `given` lacks it."""
    inherited = getattr(base, "__dataclass_fields__", {})
    hints, fields = get_type_hints(kind, include_extras=True), dict[str, Any]()
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.init and field.name not in inherited:
            default: Any = ... if field.default is dataclasses.MISSING else field.default
            if field.default_factory is not dataclasses.MISSING:
                default = Field(default_factory=field.default_factory)
            fields[field.name] = hints[field.name], default
    if given and not fields:
        raise CvqaError(
            f"{key} sets {min(given)}, but {kind.__name__} has no settings. They are the annotated "
            "fields of a class that has @dataclass."
        )
    try:
        model = create_model(kind.__name__, __base__=Section, **fields)
    except PydanticSchemaGenerationError:
        raise CvqaError(
            f"a field of {kind.__name__} has a type that YAML cannot hold. If it is no setting, "
            "declare it with field(init=False)."
        ) from None
    return validate(model, given, key).model_dump()


def build(
    group: Group,
    name: str,
    base: type[Base],
    given: Mapping[str, Any],
    key: str,
    try_out: Callable[[Base], None] = lambda _: None,
) -> Base:
    """An instance. `key` is where params.yaml has the settings, for errors to name.

    The files that it reads in `try_out` count too.
    """
    kind = load_class(group, name, base)
    settings = check_settings(kind, base, given, key)
    with _loading(name):
        try_out(made := kind(**settings))
    return made


def files_read(load: Callable[[], object]) -> dict[str, Path]:
    """The project's data files that users' classes read as `load` imports and builds them."""
    _module.cache_clear()  # One that was imported before would not read them again.
    with recording() as found:
        load()
    return found


def code_digest(group: Group, name: str, load: Callable[[], object] | None = None) -> str:
    """Of the class's file and the project's files that it imports or reads, or of its package.

    `load` builds it with its settings. Without that, it is only imported.
    """
    if not (files := project_files(name)):
        package = find_spec(_installed(group, name).module.partition(".")[0])
        if not (package and (places := package.submodule_search_locations or package.origin)):
            raise CvqaError(f"the package of the entry point {name} is missing. Install it again.")
        paths = (
            [Path(places)]
            if isinstance(places, str)
            else [p for f in places for p in Path(f).rglob("*.py")]
        )
        return digest(sorted(map(source_hash, paths)))
    files |= files_read(load or (lambda: _import(group, name)))
    return digest({file: source_hash(path) for file, path in files.items()})


def project_files(name: str) -> dict[str, Path]:
    """The class's file, and those of the project that it imports. An entry point has none."""
    if not (found := _IN_FILE.fullmatch(name)):
        return {}
    if not (first := (root := _root(name)) / found["path"]).is_file():
        raise CvqaError(
            f"{found['path']} is not in the project. Check its name. If this is an experiment in a "
            "temporary folder, Git must know the file: run `git add` on it."
        )
    files, pending = {first}, [first]
    while pending:
        try:
            names = list(imported_names(ast.parse((path := pending.pop()).read_bytes(), path)))
        except SyntaxError as error:
            raise CvqaError(f"{name} cannot be imported: {error}") from None
        for dotted in names:
            parts = dotted.lstrip(".").split(".")
            starts = [path.parent] if dotted.startswith(".") else [first.parent, root]
            for start, end in product(starts, range(len(parts) if parts[0] != "cvqa" else 0)):
                stem = start.joinpath(*parts[: end + 1])
                new = {p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file()} - files
                files |= new
                pending += new
    return {path.relative_to(root).as_posix(): path for path in sorted(files)}


def source_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def imported_names(node: ast.AST) -> Iterator[str]:
    """Every module that the code may import, in functions too. A relative one starts with a dot."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from (alias.name, alias.name.partition(".")[0])
    elif isinstance(node, ast.ImportFrom):
        module = "." * bool(node.level) + (node.module or "")
        yield from (module, module.partition(".")[0])
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child)


def untrusted(name: str) -> CvqaError:
    return CvqaError(
        f"this model runs its maker's own code: {name}. If you trust that, give --trust-code, or "
        "in Python trust_code=True."
    )


def _import(group: Group, name: str) -> Any:
    try:
        if not (found := _IN_FILE.fullmatch(name)):
            return _installed(group, name).load()
        root = _root(name).resolve()
        version = digest([*map(source_hash, [*project_files(name).values(), *read_so_far(root)])])
        with _loading(name):
            module = _module(root, found["path"], version)
    except (ImportError, SyntaxError) as error:
        raise CvqaError(f"{name} cannot be imported: {error}") from error
    if (kind := getattr(module, found["name"], None)) is None:
        raise CvqaError(f"{found['path']} has no class {found['name']}.")
    return kind


def _loading(name: str) -> AbstractContextManager[None]:
    sources = project_files(name)
    return loading(_root(name).resolve(), sources) if sources else nullcontext()


def _root(name: str) -> Path:
    if (root := _ROOT.get()) is None:
        raise untrusted(name)
    return root


def _entry(group: Group, name: str) -> EntryPoint | None:
    return next(iter(entry_points(group=f"cvqa.{group}", name=name)), None)


def _installed(group: Group, name: str) -> EntryPoint:
    _root(name)
    if not (entry := _entry(group, name)):
        raise CvqaError(f"no installed package has the entry point {name} in cvqa.{group}.")
    return entry


@cache
def _module(root: Path, relative: str, version: str) -> ModuleType:
    """From source, since bytecode can miss an edit within the second and would litter a model."""
    folders, before = [(path := root / relative).parent, root], set(sys.modules)
    module = ModuleType(f"cvqa_own_{digest(str(path), version)[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path[:0] = map(str, folders)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = writes
        for folder in folders:
            sys.path.remove(str(folder))
        # Its neighbours are forgotten, or an edited one, or another project's, would not be read.
        for name in [name for name in set(sys.modules) - before if _is_from(name, folders)]:
            del sys.modules[name]
    return module


def _is_from(name: str, folders: list[Path]) -> bool:
    top, own = name.partition(".")[0], getattr(sys.modules[name], "__dict__", {})
    if top == "cvqa":  # A checkout of it can be a project too.
        return False
    if not (file := own.get("__file__")):  # A package without __init__.py has none.
        return "__path__" in own and any((folder / top).is_dir() for folder in folders)
    return any(Path(file).is_relative_to(f / top) or file == f"{f / top}.py" for f in folders)
