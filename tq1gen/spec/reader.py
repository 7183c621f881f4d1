"""YAML to a spec model, with errors that name the file and the line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tq1gen.errors import InputError
from tq1gen.spec.base import Spec, SpecFault

MAX_BYTES = 1_000_000
MAX_NODES = 10_000
MAX_DEPTH = 20

# Turns the keys of a file into those of its model. It may raise a SpecFault.
type Expand = Callable[[dict[str, Any]], dict[str, Any]]


class _Loader(yaml.SafeLoader):
    """Refuses what plain YAML lets through: repeated keys, and documents that aliases or nesting blow up."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.nodes = 0
        self.depth = 0
        self.sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self.depth > MAX_DEPTH:
            raise _error("nested too deeply for a spec", event.start_mark)
        nodes_before = self.nodes
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.AliasEvent):
            # A node has no size yet only where an alias stands inside its own anchor.
            self.nodes += self.sizes.get(node, MAX_NODES)
        else:
            self.nodes += 1
            self.sizes[node] = self.nodes - nodes_before
            _refuse_duplicate_keys(node)
        if self.nodes > MAX_NODES:
            raise _error(f"more than {MAX_NODES} values, aliases expanded: too many for a spec", event.start_mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError) as error:  # what PyYAML raises for, say, a 13th month
            raise _error(f"not a valid {node.tag.rpartition(':')[2]}", node.start_mark) from error


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_duplicate_keys(node: yaml.Node) -> None:
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _error(f"duplicate key `{key.value}`", key.start_mark)
            seen.add(key.value)


def read_spec[S: Spec](model: type[S], path: Path, expand: Expand | None = None) -> S:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return parse_spec(model, data, str(path), expand)


def parse_spec[S: Spec](model: type[S], data: bytes, origin: str, expand: Expand | None = None) -> S:
    if len(data) > MAX_BYTES:
        raise InputError(f"{origin}:1: larger than 1 MB, so it is not a spec")
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{origin}:1: a spec is a YAML mapping, with one `key: value` a line")
        keys = loader.construct_document(root)
        spec = model.model_validate(expand(keys) if expand else keys)
        spec.check_usable()
        return spec
    except SpecFault as fault:
        assert root is not None
        raise InputError(f"{origin}:{_line(root, fault.keys)}: {fault}") from fault
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}:{line}: {', '.join(filter(None, [error.context, error.problem]))}") from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{origin}:{line}: not UTF-8 text ({error.reason}); save it as UTF-8") from error
    except ValidationError as error:
        assert root is not None
        raise InputError("\n".join(f"{origin}:{_describe(root, fault)}" for fault in _causes(error))) from error


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """The first few faults, less those that only follow from a fault further inside the same value."""
    faults = error.errors()[:50]
    holders = {fault["loc"][:length] for fault in faults for length in range(len(fault["loc"]))}
    return [fault for fault in faults if fault["loc"] not in holders][:5]


def _describe(root: yaml.Node, fault: ErrorDetails) -> str:
    keys = fault["loc"]
    key = next((key for key in reversed(keys) if isinstance(key, str)), "")
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, SpecFault):
        keys += cause.keys
    if cause:
        message = str(cause)
    elif fault["type"] == "extra_forbidden":
        message = f"unknown key `{key}`"
    elif fault["type"] == "missing":
        message = f"missing key `{key}`"
    elif fault["type"] == "string_pattern_mismatch":
        message = f"`{key}` is {fault['input']!r}, which is not a C identifier"
    else:
        message = f"`{key}`: {fault['msg']}"
    return f"{_line(root, keys)}: {message}"


def _line(node: yaml.Node, keys: Sequence[str | int]) -> int:
    """The line of the innermost of these keys that the document has."""
    mark = node.start_mark
    for key in keys:
        if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
            mark = node.start_mark
        elif isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                if name.value == key:
                    mark, node = name.start_mark, value
                    break
    return int(mark.line) + 1
