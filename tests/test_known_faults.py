"""Faults of other GPUs, compilers and ways of carrying patches, as far as the source can show them."""

import json
import re
import subprocess

import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.build.cmake import Build
from tq1gen.build.machine import find_tool
from tq1gen.commit import Checkout
from tq1gen.commit.repository import Files, Repository
from tq1gen.edit import make_changes
from tq1gen.spec import Format, change_formats, load_series, select
from tq1gen.spec.catalog import shipped

BACKEND = "ggml/src/ggml-cuda"


@pytest.fixture(scope="module")
def series(pin):
    """The pin's files, and each patch of the CUDA series for all shipped formats."""
    repository = Repository(pin)
    tree = Files(repository, repository.head())
    return tree, make_changes(tree, select(formats=list(shipped(Format))), [load_series("cuda")])[0]


@pytest.fixture(scope="module")
def portable(series):
    """Our files that HIP and MUSA compile: those that exist when the MMQ patch is in."""
    tree, changes = series
    last = max(index for index, change in enumerate(changes) if change.subject.startswith("CUDA: MMQ"))
    files = {path: data for change in changes[: last + 1] for path, data in change.files.items()}
    return {path: data.decode() for path, data in files.items() if path.startswith(BACKEND) and path not in tree}


@pytest.mark.parametrize("vendor", ["hip", "musa"])
def test_other_vendors_get_no_ptx_and_nothing_that_depends_on_cuda_or_the_wave_size(pin, portable, vendor):
    source = re.sub(r"^\s*#\s*(include|pragma).*", "", "\n".join(portable.values()), flags=re.MULTILINE)
    command = [
        "c++",
        "-E",
        "-x",
        "c++",
        f"-DGGML_USE_{vendor.upper()}",
        "-D__CUDA_ARCH__=1300",
        "-",
    ]  # as vendors/hip.h defines it
    code = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert "void mmq_load_tiles" in code
    assert re.findall(r"\b(?:asm|__asm__)\b", code) == []
    translated = re.findall(r"#define (cuda\w+)", (pin / BACKEND / f"vendors/{vendor}.h").read_text())
    assert set(re.findall(r"\bcuda[A-Z]\w+", code)) <= set(translated)
    # Threads exchange values only among the lanes of one block of weights, which any wave holds whole.
    across_a_warp = r"warpSize|\w*shfl\w*|\w*ballot\w*|\w*syncwarp|warp_reduce_\w+\b(?!<DECODER_LANES>)"
    assert re.findall(across_a_warp, code) == []
    assert re.findall(r"__byte_perm\(.*", code) == ([] if vendor == "hip" else ["__byte_perm(lo, hi, selector);"])
    assert "static_assert((selector & 0x7777) == selector" in code


def test_no_header_or_kernel_has_syntax_that_msvc_lacks(series):
    tree, changes = series
    files = {path: data for change in changes for path, data in change.files.items() if path not in tree}
    gnu_only = rb"__attribute__|__builtin_(?!amdgcn_)\w+|\btypeof\b|__typeof__|__int128|\(\{\s*\n|\bcase \w+ \.\.\."
    assert {path: found for path, data in files.items() if (found := re.findall(gnu_only, data))} == {}


def test_bytes_are_not_read_from_a_packed_word_through_a_pointer(series):
    """nvcc 13.2 miscompiles that for sm_120."""
    tree, changes = series
    files = {path: data for change in changes for path, data in change.files.items() if path not in tree}
    byte_pointer = rb"(?:const\s+)?(?:u?int8_t|(?:unsigned\s+)?char)\s*\*"
    punning = rb"\(\s*%b\s*\)\s*&|reinterpret_cast<\s*%b\s*>\(\s*&" % (byte_pointer, byte_pointer)
    punning += rb"|\bunion\b[^}]*\b(?:u?int8_t|char\d?)\b"
    assert [path for path, data in files.items() if path.startswith(BACKEND) and re.search(punning, data)] == []


def test_no_cuda_block_waits_for_one_that_may_not_be_resident(series):
    """On a GPU with few SMs it would wait for ever. Barriers in shared memory reach no further than a cluster."""
    tree, changes = series
    files = {path: data for change in changes for path, data in change.files.items() if path not in tree}
    code = b"\n".join(data for path, data in files.items() if path.startswith(BACKEND))
    # Neither can wait: a load whose value never leaves its asm, and a count that tells a CTA whether it came last.
    for harmless in (b"{ .reg .b32 unused; ld.volatile.global.b32 unused,", b"atomicInc(range.read_counts"):
        code = code.replace(harmless, b"", 1)
    polling = rb"(?<!asm )\bvolatile\b|\bld\.(?:acquire|relaxed)|\b(?:atom|red)\.|__threadfence|this_grid|Cooperative"
    assert re.findall(polling, code) == []
    counters = set(re.findall(rb"\batomic\w+\(&?(\w+)", code))
    assert counters <= set(re.findall(rb"__shared__ \w+ +(\w+)", code))
    waits = re.findall(rb"mbarrier\.\w+_wait\S+", code)
    assert waits
    assert all(b".shared" in wait for wait in waits)


def test_no_kernel_of_ours_lets_a_foreign_one_start_early(series):
    """llama.cpp's attention loads Q ahead of its wait. Only the launch queue knows whose kernel comes next."""
    tree, changes = series
    files = {path: data for change in changes for path, data in change.files.items() if path not in tree}
    triggers = rb"ggml_cuda_pdl_lc|cudaTriggerProgrammatic|griddepcontrol"
    assert [path for path, data in files.items() if re.search(triggers, data)] == [f"{BACKEND}/ternary/launch.cuh"]
    for path, data in files.items():
        if (
            path.startswith(f"{BACKEND}/ternary/")
            and "/portable/" not in path
            and path != f"{BACKEND}/ternary/launch.cuh"
        ):
            code = re.sub(rb"//.*", b"", data)
            assert re.findall(rb"<<<|ggml_cuda_kernel_launch|cudaLaunch\w*Kernel|cudaMem\w+Async", code) == [], path
            assert re.findall(rb"__restrict__|__ldg\b|ld\.global\.nc", code) == [], path


def test_no_patch_edits_a_file_of_another(series):
    tree, changes = series
    added = [path for change in changes for path in change.files if path not in tree]
    assert sorted(added) == sorted(set(added))


def test_edits_keep_all_code_of_the_tree(series):
    tree, changes = series
    files = {path: data for change in changes for path, data in change.files.items() if path in tree}

    def keeps_all(path):
        remaining = iter(re.findall(rb"\w+|\S", files[path]))
        return all(token in remaining for token in re.findall(rb"\w+|\S", tree[path]))

    # A new type raises GGML_TYPE_COUNT.
    assert [path for path in files if not keeps_all(path)] == ["ggml/include/ggml.h"]


@pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")
def test_an_existing_build_folder_picks_the_series_up_and_keeps_90a_to_our_files(clone, git):
    git(clone, "sparse-checkout", "disable")
    folder = clone / "build"

    def commands():
        subprocess.run(["cmake", "--build", folder, "--target", "build.ninja"], check=True)
        entries = json.loads((folder / "compile_commands.json").read_text())
        return {entry["file"].removeprefix(f"{clone}/"): entry["command"] for entry in entries}

    Build(clone, folder, CUDA, {"CMAKE_CUDA_ARCHITECTURES": "80-virtual;90-virtual"}).configure()
    # As in a build of the library alone. The common code is configured again after every commit, which hides a fault.
    subprocess.run(["cmake", "-DLLAMA_BUILD_COMMON=OFF", folder], check=True)
    before = commands()
    Checkout(clone).apply(select())
    after = commands()
    added = git(clone, "diff", "--name-only", "--diff-filter=A", "origin/HEAD", "HEAD", "--", "*.cu").split()
    assert after.keys() - before.keys() == set(added)
    assert {file: after[file] for file in before} == before
    # No later chip runs sm_90a, so each file with such code also has PTX for them.
    special = [command for command in after.values() if "sm_90a" in command]
    assert special
    assert all("code=[compute_90]" in command for command in special)
    Checkout(clone).apply(change_formats(select(), dropped=["tq2_0"]))
    assert after.keys() - commands().keys() == {f"{BACKEND}/template-instances/mmq-instance-tq2_0.cu"}
    Checkout(clone).revert()
    assert commands() == before
