"""What one file imports, and the full dotted names that it reaches through those imports."""

import ast
from typing import NamedTuple

_CATCHES_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class Use(NamedTuple):
    """A name such as `tensorflow.layers.dense`, however the file spells it."""

    line: int
    name: str
    is_import: bool = False
    is_optional: bool = False  # an import whose failure the file catches
    keywords: tuple[str | None, ...] | None = None  # of the call, if it is called


class Uses(ast.NodeVisitor):
    """Imports count for the whole file, wherever they stand."""

    def __init__(self, tree: ast.Module) -> None:
        self.names: list[Use] = []
        self.attributes: list[tuple[int, str]] = []  # read from any object
        self._aliases: dict[str, str] = {}
        optional = {
            node
            for block in ast.walk(tree)
            if isinstance(block, ast.Try) and any(map(_catches_a_missing_module, block.handlers))
            for statement in block.body
            for node in ast.walk(statement)
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                self._add_import(node, node in optional)
        self.visit(tree)

    def _add_import(self, node: ast.Import | ast.ImportFrom, is_optional: bool) -> None:
        for alias in node.names:
            name = f"{node.module}.{alias.name}".removesuffix(".*") if isinstance(node, ast.ImportFrom) else alias.name
            self.names.append(Use(alias.lineno, name, True, is_optional))
            if alias.asname or isinstance(node, ast.ImportFrom):
                self._aliases[alias.asname or alias.name] = name
            else:
                self._aliases[name.partition(".")[0]] = name.partition(".")[0]

    def _full_name(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._full_name(node.value)) and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Call(self, node: ast.Call) -> None:
        if name := self._full_name(node.func):
            self.names.append(Use(node.lineno, name, keywords=tuple(keyword.arg for keyword in node.keywords)))
        self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) and (name := self._full_name(node)):
            self.names.append(Use(node.lineno, name))
            return
        of_a_shape = isinstance(node.value, ast.Subscript) and "shape" in ast.unparse(node.value.value)
        self.attributes.append((node.lineno, f"shape[].{node.attr}" if of_a_shape else node.attr))
        self.generic_visit(node)


def _catches_a_missing_module(handler: ast.ExceptHandler) -> bool:
    caught = [] if handler.type is None else [node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name)]
    return handler.type is None or not _CATCHES_A_MISSING_MODULE.isdisjoint(caught)
