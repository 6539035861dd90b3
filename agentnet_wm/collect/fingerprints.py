"""Digests of code. They follow what it says: not its comments, its layout, its place or the Python that reads it.

A policy counts with the functions, classes and constants that it uses in the same file, and the text, numbers and
functions in its closure or `partial`. Comments, the rest of its script and an upgrade of this package do not make a
task be walked again.
"""

import ast
import hashlib
import inspect
import json
import linecache
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType

from agentnet_wm.core.errors import Error
from agentnet_wm.formats.layout import is_junk

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def fingerprint_of(walker: object) -> str:
    """Of whole files: those that are named, or that hold a module or an object."""
    parts = walker if isinstance(walker, list | tuple) else [walker]
    paths = (each for part in parts for each in _files(_source(part)))
    if not (files := sorted((name, _of_a_file(path.read_bytes(), path.suffix)) for name, path in paths)):
        raise Error(f"walker names no code: {walker!r}.")
    return digest_of(files)


def policy_fingerprint(policy: object, depth: int = 3) -> str:
    """Of its own code, what that uses in the same file, and the plain values and functions that are bound to it.

    The rest of the file may be the script that collects, which can be edited without making another policy. An object's
    attributes are left out, as they may be its state.
    """
    if isinstance(policy, partial):
        return digest_of(
            [policy_fingerprint(policy.func, depth), _plain((*policy.args, *policy.keywords.items()), depth)]
        )
    if made_of := getattr(policy, "_made_of", None):  # one of ours, around the user's own
        return digest_of([_plain(each) or policy_fingerprint(each, depth) for each in made_of])
    function = inspect.unwrap(policy if inspect.isroutine(policy) else type(policy).__call__)
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return digest_of(getattr(policy, "__qualname__", type(policy).__qualname__))
    linecache.checkcache(code.co_filename)
    tree = _parsed("".join(linecache.getlines(code.co_filename)))  # which also has a notebook's cells
    own = [node for node in ast.walk(tree or ast.Pass()) if _first_line(node) == code.co_firstlineno]
    if not (tree and own):
        return digest_of(_compiled(code))
    if not inspect.isfunction(policy):  # its class, and the calls that make one
        own.append(ast.Name(type(getattr(policy, "__self__", policy)).__name__, ast.Load()))
    bound = list(function.__defaults__ or ())
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            bound += [] if name in _names(own, ast.Store) else [cell.cell_contents]
    return digest_of([code.co_name, _meaning(_with_what_they_use(own, tree)), _plain(tuple(bound), depth)])


def _with_what_they_use(own: list[ast.AST], tree: ast.Module) -> list[ast.AST]:
    found, statements = list(own), list(_outside_definitions(tree))
    while True:
        used = {name for node in found for name in _names([node], ast.Load) - _local_to(node)}
        if not (more := [each for each in statements if each not in found and _bound_by(each) & used]):
            break
        found += more
    classes = {node.name for node in found if isinstance(node, ast.ClassDef)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return found + [call for call in calls if getattr(call.func, "id", None) in classes]


def _outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (*_DEFINITIONS, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.alias)):
            yield child
        else:
            yield from _outside_definitions(child)


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    return {node.name} if isinstance(node, _DEFINITIONS) else _names([node], ast.Store)


def _local_to(node: ast.AST) -> set[str]:
    if isinstance(node, ast.ClassDef):
        return set()
    return _names([node], ast.Store) | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def _names(nodes: list[ast.AST], use: type) -> set[str]:
    every = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in every if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def _first_line(node: ast.AST) -> int | None:
    if isinstance(node, ast.FunctionDef):
        return min([node.lineno, *(each.lineno for each in node.decorator_list)])
    return node.lineno if isinstance(node, ast.Lambda) else None


def _plain(value: object, depth: int = 0) -> object:
    """Anything else may change as the policy runs, or have another name in each process."""
    if isinstance(value, tuple):
        return [_plain(each, depth) for each in value]
    if depth and inspect.isfunction(value):
        return policy_fingerprint(value, depth - 1)
    return value if isinstance(value, str | int | float) else None


def _compiled(code: CodeType) -> object:
    constants = [_compiled(each) if isinstance(each, CodeType) else _plain(each) for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


@lru_cache(maxsize=256)
def _of_a_file(content: bytes, suffix: str) -> str:
    tree = _parsed(content) if suffix == ".py" else None
    return digest_of(_meaning(tree) if tree else hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest())


def _parsed(source: str | bytes) -> ast.Module | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return None


def _meaning(node: object) -> object:
    """Each version of Python has other empty fields, and other empty pieces in f-strings."""
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_meaning(each) for each in node.values if getattr(each, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = {name: _meaning(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(_meaning, node)) if isinstance(node, list) else ascii(node)


def _source(part: object) -> Path:
    if isinstance(part, str | os.PathLike):
        path = Path(part)
    else:
        module = inspect.getmodule(part) or inspect.getmodule(type(part))
        path = Path(getattr(module, "__file__", None) or "\0")
        path = path.parent if path.name == "__init__.py" else path
    if not path.exists():
        raise Error(f"The code of walker {part!r} cannot be found. Name its files, or give walker_version.")
    return path


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    if path.is_file():
        yield "", path
    for file in path.rglob("*.py"):
        if not any(map(is_junk, file.relative_to(path).parts)):
            yield file.relative_to(path).as_posix(), file
