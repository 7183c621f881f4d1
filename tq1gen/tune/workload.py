"""The products on which candidates are timed."""

from collections.abc import Sequence

from pydantic import PositiveInt

from tq1gen.resources import SPECS
from tq1gen.runner.ops import Op, parse_ops
from tq1gen.spec.base import Spec
from tq1gen.spec.reader import read_spec


class Workload(Spec):
    products: tuple[str, ...]
    matrices: tuple[str, ...]
    ragged_matrices: tuple[str, ...]
    prompt: PositiveInt

    @property
    def kernel_ops(self) -> list[Op]:
        return list(dict.fromkeys(op for text in self.products for op in parse_ops(text)))

    def for_products(self, products: Sequence[str]) -> "Workload":
        """With these in place of the usual ones, if there are any."""
        for text in products:
            parse_ops(text)
        return self.model_copy(update={"products": tuple(products) or self.products})

    def mmq_ops(self, tokens: int, *, fallback: bool, is_widest: bool) -> list[Op]:
        batches = f"{tokens},{self.prompt}" if is_widest else str(tokens)
        shapes = self.ragged_matrices if fallback else self.matrices
        return [op for shape in shapes for op in parse_ops(f"{shape}:{batches}")]


def load_workload() -> Workload:
    return read_spec(Workload, SPECS / "tune/workload.yaml")
