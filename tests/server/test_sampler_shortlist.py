"""The patched sampler against the pin's own, with the same seeds and logits."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from test_trees import OLDER

from tq1gen.commit import pinned_tree
from tq1gen.edit import make_changes
from tq1gen.spec import Series, select
from tq1gen.spec.catalog import load
from tq1gen.spec.series import Patch

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CASES = 2000
UPSTREAM = ["src/llama-sampler", "src/llama-grammar", "common/reasoning-budget", "common/trie", "common/unicode"]
READ = ["src/llama-sampler.cpp", "common/sampling.cpp", "tools/server/server-context.cpp"]
READ += ["ggml/include/ggml.h", "ggml/src/ggml-common.h", "ggml/src/ggml.c"]  # for the tree's types


def changes(tree):
    patches = [load(Patch, name) for name in ("sampler-shortlist", "server-step-wait")]
    files = {path: (tree / path).read_bytes() for path in READ}
    return make_changes(files, select(["tq1_0"]), [Series(name="server", patches=patches)]).changes


@pytest.fixture(scope="module")
def transcripts(pin, pytestconfig, tmp_path_factory):
    """For the unpatched and the patched sampler, the seed, the number of shortlists and the results of each case."""
    folder = tmp_path_factory.mktemp("sampler")
    for path, contents in changes(pin)[0].files.items():
        (folder / Path(path).name).write_bytes(contents)
    kept = pytestconfig.cache.mkdir(f"sampler-{pin.name}")

    def compiled(source):
        is_upstream = source.is_relative_to(pin)
        target = (kept if is_upstream else folder) / f"{source.stem}.o"
        if not target.exists():
            includes = [f"-I{pin / part}" for part in ("include", "ggml/include", "src", "common", "vendor")]
            warnings = [] if is_upstream else ["-Wall", "-Wextra", "-Werror", "-Wno-unused-function"]
            partial = target.with_suffix(".partial")
            options = ["-std=c++17", "-DNDEBUG", *includes, *warnings, "-c", source, "-o", partial]
            subprocess.run(["c++", *options], check=True)
            partial.replace(target)
        return target

    def transcript(name, sampling):
        # What the cases never call, such as the backend samplers' ggml, is left out.
        options = ["-static", "-Wl,--wrap=llama_sampler_apply,--unresolved-symbols=ignore-all"]
        subprocess.run(["c++", sampling, *shared, *options, "-o", folder / name], check=True)
        result = subprocess.run([folder / name, str(CASES)], capture_output=True, text=True, check=True)
        return [line.split("\t") for line in result.stdout.splitlines()]

    sources = [pin / "common/sampling.cpp", folder / "sampling.cpp", *(pin / f"{path}.cpp" for path in UPSTREAM)]
    with ThreadPoolExecutor(2) as threads:
        unpatched, patched, *shared = threads.map(compiled, [*sources, *sorted(HERE.glob("*.cpp"))])
        return list(threads.map(transcript, ["unpatched", "patched"], [unpatched, patched]))


def test_tokens_and_probabilities_are_exactly_those_of_the_unpatched_sampler(transcripts):
    unpatched, patched = transcripts
    assert len(unpatched) == CASES
    assert [theirs[0] for theirs, ours in zip(unpatched, patched, strict=True) if theirs[2] != ours[2]] == []


def test_the_defaults_and_many_other_settings_get_a_shortlist(transcripts):
    unpatched, patched = ([int(shortlists) for _, shortlists, _ in cases] for cases in transcripts)
    assert not any(unpatched)
    assert patched[0] == 6  # each of its steps
    assert sum(map(bool, patched)) > CASES / 4


@pytest.mark.parametrize("release", OLDER, ids=lambda release: release.version)
def test_older_trees_take_both_patches(release):
    assert [change.subject.partition(":")[0] for change in changes(pinned_tree(release))] == ["common", "server"]
