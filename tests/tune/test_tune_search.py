"""What tune tries and what it keeps, on made-up times."""

import math
import random
from typing import Annotated, Literal

import pytest
from pydantic import Field

from tq1gen.runner.ops import Op
from tq1gen.spec import Arch, default_archs, load_arch
from tq1gen.spec.base import Spec
from tq1gen.tune import candidates, mmq
from tq1gen.tune.family import starting_family
from tq1gen.tune.search import Search
from tq1gen.tune.times import gain, ratio
from tq1gen.tune.workload import load_workload

SMALL, LARGE = Op(1, 256, 1), Op(1, 256, 512)


class Knobs(Spec):
    """Keys that tune has never heard of."""

    depth: Annotated[int, Field(ge=1, le=16)] = 1
    limit: Annotated[int, Field(ge=256, le=1 << 20, multiple_of=256)] = 256
    widths: Annotated[tuple[Literal[16, 64, 128], ...], Field(min_length=1)] = (16,)
    overlap: bool = False


def times_of(knobs):
    """The small product has its own kernel only within `limit`, and with a poor `depth` that is the slower one."""
    own = 1 + abs(math.log(knobs.depth / 3)) + (0 if knobs.overlap else 0.2)
    return {SMALL: own if knobs.limit >= 4096 else 2, LARGE: 1 + 128 / max(knobs.widths)}


def search(start, has_time=lambda: True, noise=0.0):
    scatter = random.Random(0)

    def trial(tiles, ops):
        return {op: times_of(tiles["kernel"])[op] * (1 + scatter.uniform(-noise, noise)) for op in ops}

    search = Search({"kernel": start}, times_of(start), trial, has_time, lambda _: None)
    return search.run(), search.tiles["kernel"]


@pytest.mark.parametrize("noise", [0, 0.005])
def test_poor_tiles_get_to_the_best_even_where_one_key_hides_another(noise):
    ended, best = search(Knobs(), noise=noise)
    assert (ended, times_of(best)) == (True, {SMALL: 1, LARGE: 2})


def test_good_tiles_are_not_changed_for_noise():
    good = Knobs(depth=3, limit=8192, widths=(128,), overlap=True)
    assert search(good, noise=0.005) == (True, good)


def test_one_product_is_not_given_up_for_small_gains_on_others():
    ops = [Op(1, 256, tokens) for tokens in range(1, 8)]
    even, uneven = dict.fromkeys(ops, 1.03), {**dict.fromkeys(ops, 1.0), ops[0]: 1.2}
    assert ratio(uneven, even) < 1
    assert gain(uneven, even, dict.fromkeys(ops, 1.0)) < 0


def test_a_search_without_time_says_so():
    assert search(Knobs(), has_time=lambda: False)[0] is False


@pytest.mark.parametrize("kernel", Arch.kernel_models())
def test_each_key_of_each_kernel_has_values_to_try(kernel):
    tiles = {kernel: next(filter(None, (getattr(arch, kernel) for arch in default_archs())))}
    for key, present in tiles[kernel]:
        values = [*candidates.extremes(tiles[kernel], key), *candidates.others(tiles[kernel], key)]
        assert any(candidates.changed(tiles, kernel, {key: value}) for value in values if value != present), key


@pytest.mark.parametrize("name", ["pascal", "volta", "turing", "ampere", "hopper"])
def test_mmq_candidates_are_specs_that_the_family_accepts(name):
    family = load_arch(name)
    tables = mmq.candidate_tables(family, [mmq.width_of(row) for row in family.mmq.rows])
    assert {table.tiles[0].rows for table in tables} == {32, 64, 128}
    for table in tables:
        family.model_copy(update={"mmq": table}).check_usable()


def test_each_mmq_width_keeps_its_quickest_tile():
    family = load_arch("hopper")
    ops = mmq.ops_by_width([mmq.width_of(row) for row in family.mmq.rows], load_workload())
    base = {op: 10 for products in ops.values() for op in products if op.n > 8}
    table = mmq.candidate_tables(family, list(ops))[1]
    times = {op: {16: 5, 32: 9.99}.get(op.n, 20) for op in base}
    best, _ = mmq.quickest_rows(family.mmq, base, {table: times}, ops)
    assert set(best.rows) - set(family.mmq.rows) == {row for row in table.rows if row.tokens == 16}
    assert len(best.rows) == len(family.mmq.rows)


def test_the_start_is_what_applies_to_the_gpu():
    ampere = load_arch("ampere")
    decode = ampere.decode.model_copy(update={"slots": 3})
    orin = Arch(name="orin", provenance="", compute_capability={"min": 870, "max": 870}, decode=decode)
    assert starting_family(870, [orin, *default_archs()]) == orin.model_copy(
        update={"mmq": ampere.mmq, "prefill": ampere.prefill}
    )
    assert starting_family(860, [orin, *default_archs()]) == ampere


def test_a_gpu_without_a_family_gets_a_new_one_from_the_newest_before_it():
    family = starting_family(1400, [load_arch("hopper")])
    assert (family.name, family.compute_capability.max, family.decode) == (
        "sm_140",
        1400,
        load_arch("blackwell").decode,
    )
