"""The architectures rung judges correctly what a stand-in for its program records, and that program compiles."""

import subprocess
import sys
from pathlib import Path

import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.errors import InputError
from tq1gen.resources import TEMPLATES
from tq1gen.verify import architectures, configurations
from tq1gen.verify.outcome import NotRun
from tq1gen.verify.subject import open_subject

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).with_name("logits_stand_in.py")


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("tq1gen-logits", "llama-bench", "test-backend-ops"):
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable} -S\n{STAND_IN.read_text()}")
        (tmp_path / "bin" / name).chmod(0o755)

    def write_layout(subject, layout, format, folder):
        (folder / f"{layout.name}.gguf").write_text("odd" if layout.rotation else "plain")
        return folder / f"{layout.name}.gguf"

    monkeypatch.setattr(configurations, "write_layout", write_layout)

    def run(*models, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        subject = open_subject(
            None, tmp_path, CUDA, formats=["tq1_0", "pq2_0"], logs=tmp_path / "logs", models=models or ["odd", "plain"]
        )
        return architectures.check(subject)

    return run


def verdicts(outcome):
    return {name: trial["verdict"] for name, trial in outcome.data.items()}


@pytest.mark.parametrize("fault", ["", "sensitive", "fixed-heads"])
def test_each_architecture_is_right_in_two_variants_and_the_formats_take_turns(check, fault):
    outcome = check(FAULT=fault)
    names = ["odd-dense-grouped-tq1_0", "odd-dense-ungrouped-pq2_0"]
    names += ["plain-dense-grouped-pq2_0", "plain-dense-ungrouped-tq1_0"]
    assert (outcome.failures, verdicts(outcome)) == ([], dict.fromkeys(names, "right"))
    assert "prompt 4, tokens 4, unified 4, separate 4, draft 4, long 2" in outcome.findings[1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("tokens", "tq1_0: tokens: NMSE"),
        ("long", "tq1_0: long: NMSE"),
        ("one-token", "prompt: NMSE"),
        ("nan", "prompt: NMSE inf"),
        ("fallback", "14 matrices stayed on the CPU"),
        ("crash", "illegal memory access"),
        ("crash-of-any-type", "only 2 of 4 configurations could be judged"),
        ("chaotic", "only 2 of 4 configurations could be judged"),
        ("unloadable", "only 2 of 4 configurations could be judged"),
    ],
)
def test_a_fault_fails_the_rung_and_hides_no_other_architecture(check, fault, message):
    outcome = check(FAULT=fault)
    assert message in outcome.failures[0]
    assert [verdict == "right" for verdict in verdicts(outcome).values()] == [False, False, True, True]


def test_a_crash_costs_only_its_own_scenario(check):
    outcome = check("odd", FAULT="crash")
    assert list(outcome.data["odd-dense-grouped-tq1_0"]["nmse"]) == ["prompt", "tokens", "separate", "draft", "long"]


def test_one_token_that_went_to_another_expert_is_no_fault(check):
    assert check("odd", FAULT="one-token", ARCHITECTURES="odd moe").failures == []
    assert check("odd", FAULT="tokens").failures != []


def test_the_users_files_and_names_replace_the_whole_list(check, tmp_path):
    (tmp_path / "my model.gguf").write_text("odd")
    outcome = check(str(tmp_path / "my model.gguf"), "PL*", FAULT="unloadable")
    assert list(outcome.data) == ["1-my model", "plain-dense-grouped-pq2_0", "plain-dense-ungrouped-tq1_0"]
    assert "unknown model architecture" in outcome.failures[0]


@pytest.mark.parametrize(
    ("fault", "verdict", "failures"),
    [("", "right", 0), ("unloadable", "not judged", 0), ("chaotic", "not judged", 3), ("tokens", "wrong", 2)],
)
def test_a_published_layout_must_be_right_unless_the_tree_lacks_it(check, fault, verdict, failures):
    outcome = check("small-*", FAULT=fault)
    assert verdicts(outcome) == {
        "small-bonsai2-pq2_0": verdict,
        "small-bonsai2-tied-pq2_0": verdict,
        "small-bonsai-pq2_0": "right",
        "small-maple-tq1_0": "right",
    }
    assert len(outcome.failures) == failures


@pytest.mark.parametrize(("model", "message"), [("absent.gguf", "no such file"), ("absent", "no architecture")])
def test_an_unknown_model_is_refused(check, model, message):
    with pytest.raises(InputError, match=message):
        check(model)


def test_a_build_without_the_program_does_not_pass(check, tmp_path):
    (tmp_path / "bin/tq1gen-logits").unlink()
    with pytest.raises(NotRun, match="tq1gen build"):
        check()


def test_the_program_compiles_with_the_pins_own_test_models(pin, tmp_path):
    """Linking would need libllama, which takes minutes to build."""
    (tmp_path / "bin").mkdir()
    settings = [f"-DLLAMA_SOURCE={pin}", f"-DLLAMA_BIN={tmp_path}/bin", "-DCMAKE_CXX_FLAGS=-Wall -Werror -fsyntax-only"]
    settings += ["-DCMAKE_CXX_COMPILER_WORKS=ON"]
    subprocess.run(["cmake", "-G", "Ninja", "-S", TEMPLATES / "verify/logits", "-B", tmp_path, *settings], check=True)
    sources = (TEMPLATES / "verify/logits").glob("*.cpp")
    objects = [f"CMakeFiles/tq1gen-logits.dir/{source.name}.o" for source in sources]
    result = subprocess.run(["ninja", "-C", tmp_path, *objects], capture_output=True, text=True)
    assert (result.returncode, len(objects)) == (0, 4), result.stdout
