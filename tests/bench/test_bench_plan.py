"""What bench makes of its input, before any build is involved."""

import numpy as np
import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.bench.model_tests import ModelTest, parse_test
from tq1gen.bench.plan import make_plan
from tq1gen.bench.programs import program_runs
from tq1gen.bench.suite import load_suite
from tq1gen.errors import InputError
from tq1gen.runner.ops import Experts, Op, parse_ops
from tq1gen.runner.routing import expert_rotation
from tq1gen.spec import select


def labels(**choices):
    return [contender.label for contender in make_plan(load_suite(), CUDA, **choices).contenders]


def test_notation():
    assert parse_ops("12288x4096:1,8") == [Op(12288, 4096, 1), Op(12288, 4096, 8)]
    [op] = parse_ops("2048x768/8of128/down/skew1.5:4")
    assert op == Op(2048, 768, 4, Experts(8, 128, down=True, skew=1.5))
    assert op.shape == "2048x768/8of128/down/skew1.5"


@pytest.mark.parametrize("text", ["", "4096", "8x256", "0x256:1", "8x256:0", "8x256:1,", "8x256/down:1", "8x8/3of2:1"])
def test_bad_notation_is_quoted(text):
    with pytest.raises(InputError, match=repr(text)):
        parse_ops(text)


def test_a_test_has_one_name_however_it_is_written():
    test = parse_test("TG128/Q8_0/seq4/d16384")
    assert test == ModelTest(generation=128, depth=16384, sequences=4, cache_type="q8_0")
    assert test.name == "tg128/d16384/seq4/q8_0"


@pytest.mark.parametrize("text", ["", "tg0", "d8", "tg8/pp8", "tg8/d1/d2", "tg8/fast", "pp8/seq2", "tg8/seq2/server2"])
def test_a_bad_test_is_quoted(text):
    with pytest.raises(InputError, match=repr(text)):
        parse_test(text)


def test_tests_share_a_run_only_where_that_times_nothing_else():
    runs = [["pp4", "tg8"], ["tg9/d1", "tg9/d2"], ["tg8/q8_0"], ["tg8/seq2", "tg8/seq4"], ["tg8/d1/seq2"]]
    tests = [parse_test(text) for run in runs for text in run]
    assert [[test.name for test in group] for _, group in program_runs(tests)] == runs


def test_a_reference_that_the_series_speeds_up_is_taken_from_the_baseline():
    suite = load_suite().model_copy(update={"yardsticks": ("tq2_0",)})
    assert make_plan(suite, CUDA, formats=["tq1_0", "tq2_0"], baseline=True).reference.label == "TQ2_0 baseline"
    assert make_plan(suite, CUDA, formats=["tq1_0"], baseline=True).reference.label == "TQ2_0"


def test_only_our_types_have_two_paths_and_only_upstreams_a_baseline():
    assert labels(formats=["tq1_0"]) == ["TQ1_0", "TQ1_0 portable", "Q2_0", "Q1_0", "F16"]
    assert labels(recorded=select(["pq2_0"]), paths=["default"]) == ["PQ2_0", "Q2_0", "Q1_0", "F16"]
    assert labels(types=["TQ1_0", "q4_K"], paths=["portable"], baseline=True) == [
        "TQ1_0 portable",
        "Q4_K",
        "Q4_K baseline",
    ]
    assert labels(types=["tq1_0"], paths=["default"], reference="F16") == ["TQ1_0", "F16"]


def test_naming_an_op_or_a_model_drops_the_rest_of_the_suite():
    plan = make_plan(load_suite(), CUDA, ops=["8x256:1,1"])
    assert (plan.ops, plan.models) == ((Op(8, 256, 1),), ())
    plan = make_plan(load_suite(), CUDA, models=["moe-30b"])
    assert (plan.ops, [shape.experts for shape in plan.models]) == ((), [128])
    plan = make_plan(load_suite(), CUDA, only="models")
    assert (plan.ops, len(plan.models)) == ((), len(load_suite().models))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"models": ["dense-9b"]}, "no such model.*dense-8b"),
        ({"paths": ["fast"]}, "no such path.*portable"),
        ({"only": "both"}, "`ops` or `models`"),
        ({"only": "ops", "models": ["dense-8b"]}, "contradicts --model"),
        ({"types": ["tq1_0"], "baseline": True}, "names none"),
    ],
)
def test_bad_choices(choices, message):
    with pytest.raises(InputError, match=message):
        make_plan(load_suite(), CUDA, **choices)


MODEL = "name: m, width: 256, feed_forward: 256, layers: 1, vocabulary: 9, heads: 4"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ops:\n- 8x256:1\n- 8by256", ":3: '8by256' is not an op"),
        (f"models:\n- {{{MODEL}, kv_heads: 3, architecture: llama}}", ":2: `heads` must be a multiple"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: qwen3moe}}", ":2: qwen3moe needs `experts_used`"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: qwen3, experts: 2}}", ":2: qwen3 has no experts"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: gpt}}", ":2: no architecture `gpt`"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: qwen35}}", ":2: qwen35 needs `delta_net`"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: llama, rotation: 512}}", ":2: .*each of 256, 512"),
        (f"models:\n- {{{MODEL}, kv_heads: 2, architecture: llama, tensor_types: {{a: f16}}}}", ":2: no matrix `a`"),
        ("models:" + 2 * f"\n- {{{MODEL}, kv_heads: 2, architecture: llama}}", ":3: two models"),
    ],
)
def test_a_bad_suite_names_the_line(tmp_path, text, message):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_suite(tmp_path / "suite.yaml")


@pytest.mark.parametrize("tokens", [1, 8, 512])
def test_a_rotation_reads_every_expert_before_it_repeats_one(tokens):
    rotation = expert_rotation(Experts(8, 128), tokens)
    assert all(ids.shape == (tokens, 8) and ids.dtype == np.int32 for ids in rotation)
    assert all(len(set(row)) == 8 for ids in rotation for row in ids)
    assert set(np.concatenate(rotation).flat) == set(range(128))
    before_the_last = [expert for ids in rotation[:-1] for expert in np.unique(ids)]
    assert len(before_the_last) == len(set(before_the_last))


def test_skew_crowds_the_tokens_onto_few_experts():
    even, skewed = (np.bincount(expert_rotation(Experts(8, 128, skew=skew), 512)[0].flat) for skew in (0, 1.5))
    assert even.max() < 64
    assert skewed.max() > 400
