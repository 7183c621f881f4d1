"""The geometry of a block of ternary or 1-bit weights."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from tq1gen.spec.base import Identifier, Name, Spec, SpecFault
from tq1gen.spec.packing import PACKINGS, Packing, PackingName

SCALE_BYTES = 2
MAX_WEIGHTS = 1024
# Of a new type's numbers. LLAMA_FTYPE_GUESSED is this bit, and several backends keep arrays with an entry for each id.
NUMBER_LIMIT = 1024

# The weights that the tensor-core kernels take: their steps along k, of 128 or 256 weights, are whole blocks,
# and the prefill kernel mixes four words of a lane's quarter of a block.
_TENSOR_CORE_WEIGHTS = (64, 128, 256)
_MMQ_STEP = 256  # MMQ_ITER_K
_K_BLOCK = 256  # QK_K
_ACTIVATION_BLOCK = 32  # QK8_0 and QK8_1

Count = Annotated[int, Field(ge=1, le=MAX_WEIGHTS)]


class BlockField(Spec):
    """A member of the block's struct: packed bytes, or the scale."""

    name: Identifier
    bytes: Count | None = None
    scale: Literal["f16"] | None = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> "BlockField":
        if (self.bytes is None) == (self.scale is None):
            raise SpecFault(f"field `{self.name}` needs either `bytes` or `scale`")
        return self

    @property
    def size(self) -> int:
        return self.bytes or SCALE_BYTES


class Run(Spec):
    """Adjacent bytes that hold the next `bytes * digits` weights: weight i is digit i / bytes of byte i % bytes."""

    field: Identifier
    offset: NonNegativeInt
    bytes: Count
    digits: Count
    repeat: Count = 1


class Example(Spec):
    """A block and its weights, from a source other than the spec."""

    block: str
    weights: tuple[FiniteFloat, ...]

    @property
    def data(self) -> bytes:
        return bytes.fromhex(self.block)

    @model_validator(mode="after")
    def _check_block(self) -> "Example":
        try:
            bytes.fromhex(self.block)
        except ValueError:
            raise SpecFault("`block` must be bytes in hexadecimal, such as `00 3c ff`", "block") from None
        return self


class Format(Spec):
    name: Name
    weights: Annotated[int, Field(ge=1, le=MAX_WEIGHTS)]
    packing: PackingName
    zero_point: Annotated[int, Field(ge=0, le=3)]
    fields: tuple[BlockField, ...]
    runs: tuple[Run, ...]
    type_id: NonNegativeInt | None = None
    file_type: NonNegativeInt | None = None
    examples: tuple[Example, ...] = ()

    @property
    def ggml_type(self) -> str:
        return f"GGML_TYPE_{self.name.upper()}"

    @property
    def llama_ftype(self) -> str:
        return f"LLAMA_FTYPE_MOSTLY_{self.name.upper()}"

    @property
    def llama_ftype_id(self) -> int | None:
        return self.type_id if self.file_type is None else self.file_type

    @property
    def byte_packing(self) -> Packing:
        return PACKINGS[self.packing]

    @property
    def values(self) -> tuple[int, ...]:
        """The multiple of the scale that each digit stands for."""
        return tuple(code - self.zero_point for code in self.byte_packing.codes)

    @property
    def block_bytes(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.block_bytes / self.weights

    @property
    def scale_field(self) -> str:
        return next(field.name for field in self.fields if field.scale)

    @property
    def scale_offset(self) -> int:
        return self.field_offset(self.scale_field)

    @property
    def cpu_activation_group(self) -> int:
        """The activations that share a scale on the CPU: Q8_K's for llama.cpp's types of 256 weights, else Q8_0's."""
        return _K_BLOCK if self.weights == _K_BLOCK and self.type_id is None else _ACTIVATION_BLOCK

    @property
    def fits_mmq(self) -> bool:
        return _MMQ_STEP % self.weights == 0

    @property
    def tensor_core_obstacle(self) -> str | None:
        """Why the format gets only the portable path, if it does."""
        if self.weights in _TENSOR_CORE_WEIGHTS:
            return None
        sizes = ", ".join(map(str, _TENSOR_CORE_WEIGHTS[:-1])) + f" or {_TENSOR_CORE_WEIGHTS[-1]}"
        return f"the tensor-core kernels take blocks of {sizes} weights, and it has {self.weights}"

    def field_offset(self, name: str) -> int:
        index = [field.name for field in self.fields].index(name)
        return sum(field.size for field in self.fields[:index])

    @model_validator(mode="after")
    def _check_weights(self) -> "Format":
        if self.weights % _ACTIVATION_BLOCK:
            reason = f"ggml quantizes activations {_ACTIVATION_BLOCK} at a time"
            raise SpecFault(f"`weights` must be a multiple of {_ACTIVATION_BLOCK}, since {reason}", "weights")
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> "Format":
        for index, field in enumerate(self.fields):
            if any(field.name == earlier.name for earlier in self.fields[:index]):
                raise SpecFault(f"two fields are named `{field.name}`", "fields", index)
        scales = [index for index, field in enumerate(self.fields) if field.scale]
        if len(scales) != 1:
            raise SpecFault(f"a block has exactly one f16 scale, but this one has {len(scales)}", "fields")
        if self.scale_offset % 2:
            raise SpecFault(f"the scale is at byte {self.scale_offset}, but needs an even offset", "fields", *scales)
        if self.block_bytes % 2:
            raise SpecFault(f"the block has {self.block_bytes} bytes, but its scale needs an even size", "fields")
        return self

    @model_validator(mode="after")
    def _check_runs(self) -> "Format":
        sizes = {field.name: field.bytes for field in self.fields if field.bytes}
        unread = {name: set(range(size)) for name, size in sizes.items()}
        for index, run in enumerate(self.runs):
            if run.field not in sizes:
                raise SpecFault(f"there is no field of bytes named `{run.field}`", "runs", index)
            if run.digits > (limit := self.byte_packing.digits_per_byte):
                raise SpecFault(f"{run.digits} digits, but a {self.packing} byte holds at most {limit}", "runs", index)
            end = run.offset + run.bytes * run.repeat
            if end > sizes[run.field]:
                raise SpecFault(
                    f"the run needs {end} bytes of `{run.field}`, which has {sizes[run.field]}", "runs", index
                )
            span = set(range(run.offset, end))
            if taken := span - unread[run.field]:
                raise SpecFault(f"the run overlaps an earlier one at byte {min(taken)} of `{run.field}`", "runs", index)
            unread[run.field] -= span
        for name, gap in unread.items():
            if gap:
                raise SpecFault(f"the runs leave a gap at byte {min(gap)} of `{name}`", "runs")
        covered = sum(run.bytes * run.digits * run.repeat for run in self.runs)
        if covered != self.weights:
            raise SpecFault(f"the runs cover {covered} weights, but a block has {self.weights}", "runs")
        return self

    @model_validator(mode="after")
    def _check_examples(self) -> "Format":
        for index, example in enumerate(self.examples):
            for key, unit, found, wanted in (
                ("block", "bytes", len(example.data), self.block_bytes),
                ("weights", "weights", len(example.weights), self.weights),
            ):
                if found != wanted:
                    raise SpecFault(f"the example has {found} {unit}, but a block has {wanted}", "examples", index, key)
        return self
