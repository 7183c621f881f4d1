"""Where llama.cpp puts each tensor when all layers are offloaded, with the series and without it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from gguf import MODEL_TENSOR, TENSOR_NAMES, Keys

from tq1gen.inspect.model import Model, Tensor
from tq1gen.inspect.upstream import Upstream, tensor_pattern

Device = Literal["GPU", "CPU", "refused"]
Role = Literal["matrix", "vector", "lookup", "input", "tied output"]

_EMBEDDING, _OUTPUT, _OUTPUT_NORM = (
    f"{TENSOR_NAMES[tensor]}.weight"
    for tensor in (MODEL_TENSOR.TOKEN_EMBD, MODEL_TENSOR.OUTPUT, MODEL_TENSOR.OUTPUT_NORM)
)
_LARGE_INPUT_TABLES = {"per_layer_token_embd.weight", "value_embd.weight"}


@dataclass(frozen=True)
class Placement:
    role: Role
    without_series: Device
    with_series: Device
    reason: str
    gains_kernel: bool = False
    lacks_kernel: bool = False  # even with the series


def place_tensors(model: Model, upstream: Upstream, series_types: Collection[str]) -> list[tuple[Tensor, Placement]]:
    """An embedding that is also the output matrix is listed for each of its uses."""
    uses = [(tensor, _role(tensor, upstream)) for tensor in model.tensors]
    by_name = {tensor.name: tensor for tensor in model.tensors}
    # Encoders have no output matrix either, but they also lack its norm.
    is_tied = _EMBEDDING in by_name and _OUTPUT_NORM in by_name and _OUTPUT not in by_name
    if is_tied:
        uses.append((by_name[_EMBEDDING], "tied output"))
    # The rule of llama-ternary.h.j2. tests/test_inspect_upstream.py compiles that, and compares the two.
    ternary = {tensor.name for tensor in model.tensors if tensor.type_name in series_types}
    moves_input = bool(ternary) and (_EMBEDDING in ternary or is_tied) and _LARGE_INPUT_TABLES.isdisjoint(by_name)

    graph = upstream.series_architectures.get(model.architecture or "", model.architecture)

    def place(tensor: Tensor, role: Role) -> Placement:
        in_series = tensor.name in ternary
        if role == "input" or (role == "tied output" and graph in upstream.multiply_by_input_embedding):
            placement = _place_input(tensor, role, upstream, in_series, moves_input)
        else:
            placement = _place_in_layer(tensor, role, upstream, in_series)
        placement = _unless_refused(tensor, placement, in_series)
        if placement.with_series == "refused" or not lacks_architecture(model, upstream):
            return placement
        if model.architecture in upstream.series_architectures:
            return Placement(role, "refused", placement.with_series, "the series adds the architecture")
        return Placement(role, "refused", "refused", "unknown architecture")

    return [(tensor, place(tensor, role)) for tensor, role in uses]


def lacks_architecture(model: Model, upstream: Upstream) -> bool:
    """Whether stock llama.cpp does. A file without layers, such as a control vector, is not loaded as a model."""
    has_layers = Keys.LLM.BLOCK_COUNT.format(arch=model.architecture) in model.metadata
    return has_layers and model.architecture not in upstream.architectures


def _role(tensor: Tensor, upstream: Upstream) -> Role:
    pattern = tensor_pattern(tensor.name)
    if pattern in upstream.input_tensors:
        return "input"
    if pattern in upstream.lookup_tensors:
        return "lookup"
    return "matrix" if len(tensor.shape) > 1 and not tensor.name.endswith(".bias") else "vector"


def _unless_refused(tensor: Tensor, placement: Placement, in_series: bool) -> Placement:
    role = placement.role
    if tensor.block is None:
        return Placement(role, "refused", "refused", "unknown type")
    if tensor.is_ragged:
        return Placement(role, "refused", "refused", "rows end within a block")
    if tensor.misplaced:
        return Placement(role, "refused", "refused", "its size does not fit its type")
    if fork := tensor.block.fork:
        return Placement(role, "refused", placement.with_series if in_series else "refused", f"a type of {fork}")
    return placement


def _place_input(tensor: Tensor, role: Role, upstream: Upstream, in_series: bool, moves: bool) -> Placement:
    if moves and (in_series or upstream.cuda.can_get_rows(tensor.type_name, tensor.row)):
        return Placement(role, "CPU", "GPU", "the series moves the input layer")
    return Placement(role, "CPU", "CPU", "the input layer stays on the CPU")


def _place_in_layer(tensor: Tensor, role: Role, upstream: Upstream, in_series: bool) -> Placement:
    if role == "vector":
        return Placement(role, "GPU", "GPU", "goes with its layer")
    if role == "lookup":
        has_kernel = upstream.cuda.can_get_rows(tensor.type_name, tensor.row)
    else:
        has_kernel = tensor.type_name in upstream.cuda.mul_mat
    if has_kernel and in_series and role != "lookup":
        return Placement(role, "GPU", "GPU", "the series adds faster kernels")
    if has_kernel:
        return Placement(role, "GPU", "GPU", "llama.cpp has a kernel")
    if in_series:
        return Placement(role, "CPU", "GPU", "the series adds a kernel", gains_kernel=True)
    return Placement(role, "CPU", "CPU", "no CUDA kernel", lacks_kernel=True)
