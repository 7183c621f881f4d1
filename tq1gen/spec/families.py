"""Which architecture spec decides for a GPU that several cover."""

from collections.abc import Sequence
from itertools import combinations

from tq1gen.errors import InputError
from tq1gen.spec.arch import Arch
from tq1gen.spec.base import SpecFault


def refuse_clashes(own: Sequence[Arch]) -> None:
    """Among the user's own specs none comes first, so no two may cover one GPU."""
    for first, second in combinations(own, 2):
        both = f"the architectures `{first.name}` and `{second.name}` both"
        remedy = "To replace one, give your file its name."
        if first.mmq and second.mmq and first.mmq.table and first.mmq.table == second.mmq.table:
            raise InputError(f"{both} fill the MMQ table `{first.mmq.table}`. {remedy}")
        ours, theirs = first.compute_capability, second.compute_capability
        if ours and theirs and ours.overlaps(theirs):
            raise InputError(f"{both} cover compute capability {max(ours.min, theirs.min)}. {remedy}")


def in_precedence(own: Sequence[Arch], shipped: Sequence[Arch]) -> tuple[Arch, ...]:
    """A GPU takes each section from the first of these that covers it and has that section."""
    for arch in own:
        try:
            arch.check_usable()
        except SpecFault as fault:
            raise InputError(f"architecture `{arch.name}`: {fault}. Give a corrected file with --arch.") from fault
    filled = {arch.mmq.table for arch in own if arch.mmq}
    return (*own, *(_giving_way(arch, filled) for arch in shipped))


def _giving_way(arch: Arch, filled_tables: set[str | None]) -> Arch:
    """A family's rows would hide those that the user has put in the table behind them."""
    tables = {table for gpu in arch.mmq_gpus for table in gpu.tables}
    is_hiding = arch.mmq and not arch.mmq.table and tables & filled_tables
    return arch.model_copy(update={"mmq": None}) if is_hiding else arch
