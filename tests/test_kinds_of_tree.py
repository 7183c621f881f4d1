"""The series in each kind of tree that has ggml in it."""

import io
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from small_tree import (
    CONVERT,
    LOADER,
    OUR_CASE,
    OUR_FILE,
    OUR_FOLDER,
    apply,
    commit_all,
    generate,
    replace,
    run_unprivileged,
    snapshot,
    write_tree,
)

from tq1gen.commit import Checkout
from tq1gen.commit.folder_store import UNDO_PATH, FolderStore
from tq1gen.errors import InputError

pytestmark = pytest.mark.usefixtures("small_specs")

FEWER = {"dropped_formats": ["pq2_0"]}
ALL = ["convert", "op", "llama", "fusion"]


def ggml_alone(path):
    return path.removeprefix("ggml/") if path.startswith(("ggml/", "tests/")) else None


# For each, where llama.cpp's files go, the inner folder that can be named too, and the patches that it gets.
LAYOUTS = {
    "llama.cpp": (lambda path: path, "ggml", ALL),
    "vendored": (lambda path: f'third "party"/llama/{path}', 'third "party"/llama', ALL),
    "without tests": (lambda path: not path.startswith("tests") and path, ".", ["convert", "llama", "fusion"]),
    "apart": (lambda path: f"{'ml' if path.startswith('ggml') else 'llama'}/{path}", ".", ALL),
    "ggml": (ggml_alone, ".", ["convert", "op", "fusion"]),
    "whisper.cpp": (lambda path: path.startswith(("ggml", "tests", "README")) and path, "ggml", ["convert", "fusion"]),
}


@pytest.fixture
def archive(tmp_path):
    return write_tree(tmp_path / "archive")


@pytest.mark.parametrize("is_tracked", [True, False], ids=["git", "archive"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_life_of_a_series(git, tmp_path, layout, is_tracked):
    place, inner, patches = LAYOUTS[layout]
    tree = write_tree(tmp_path / "tree", place)
    (tree / place(CONVERT)).chmod(0o755)
    if is_tracked:
        commit_all(git, tree)
    before = snapshot(tree)

    report = apply(tree)
    assert ([subject.split()[0] for subject in report.patches], report.lost) == (patches, [])
    assert OUR_CASE in (tree / place(CONVERT)).read_text()
    applied = snapshot(tree)
    assert (apply(tree / inner).state, Checkout(tree / inner).status().state) == ("current", "current")
    assert snapshot(tree) == applied
    assert apply(tree / inner, **FEWER).state == "replaced"
    assert "PQ2_0" not in (tree / place(CONVERT)).read_text()
    assert Checkout(tree).revert().state == "reverted"
    assert snapshot(tree) == before
    assert (tree / ".git").exists() == is_tracked
    if is_tracked:
        assert (git(tree, "rev-list", "--count", "HEAD"), git(tree, "status", "--porcelain")) == ("1", "")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_squashed_patch_gives_the_same_tree_and_reverses(git, tmp_path, layout):
    tree = commit_all(git, write_tree(tmp_path / "tree", LAYOUTS[layout][0]))
    before = snapshot(tree)
    generate(tree, tmp_path / "out")
    (name,) = generate(tree, tmp_path / "out", squashed=True)
    patch = tmp_path / "out" / name
    git(tree, "am", patch)
    assert Checkout(tree).status().state == "current"
    git(tree, "apply", "--reverse", "--check", patch)
    subprocess.run(["patch", "--reverse", "-p1", "--input", patch], cwd=tree, check=True)
    assert snapshot(tree) == before


def test_an_archive_gets_the_patches_of_its_repository(small, archive, tmp_path):
    patches = generate(small, tmp_path / "from git")
    assert generate(archive, tmp_path / "from archive") == patches
    apply(archive, **FEWER)
    assert generate(archive, tmp_path / "from patched", formats=["pq2_0"]) == patches


def test_patches_for_the_inner_folder_go_in_with_git_am_directory(git, tmp_path):
    outer = commit_all(git, write_tree(tmp_path / "outer", lambda path: f"vendor/{path}"))
    checkout = Checkout(outer / "vendor")
    report = checkout.generate(checkout.select(), tmp_path / "out")
    assert "--directory=vendor/" in report.notes[0]
    git(outer, "am", "--directory=vendor", *report.patches)
    assert Checkout(outer).revert().state == "reverted"
    assert git(outer, "rev-list", "--count", "HEAD") == "1"


def test_a_submodule_gets_the_commits_whichever_folder_is_named(git, small, tmp_path):
    outer = tmp_path / "outer"
    git(tmp_path, "init", outer)
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", small, "vendor/llama.cpp")
    git(outer, "commit", "-m", "Add llama.cpp")
    module = outer / "vendor/llama.cpp"
    assert generate(outer, tmp_path / "outer patches") == generate(module, tmp_path / "inner patches")
    assert f"a submodule of {outer}" in "".join(apply(outer).notes)
    assert apply(module).state == "current"
    assert (git(module, "status", "--porcelain"), git(outer, "diff", "--name-only")) == ("", "vendor/llama.cpp")
    Checkout(outer).revert()
    assert git(outer, "status", "--porcelain") == ""
    git(outer, "submodule", "deinit", "--all")
    with pytest.raises(InputError, match="git submodule update --init"):
        Checkout(outer)


def test_two_candidates_are_both_named_and_each_keeps_its_own_series(git, tmp_path):
    write_tree(tmp_path / "one")
    write_tree(tmp_path / "two/ggml", ggml_alone)
    commit_all(git, tmp_path)
    with pytest.raises(InputError, match=f"{tmp_path}/one and {tmp_path}/two/ggml"):
        Checkout(tmp_path)
    apply(tmp_path / "one")
    apply(tmp_path / "two")
    Checkout(tmp_path / "one").revert()
    assert [Checkout(tmp_path / name).status().state for name in ("one", "two")] == ["unpatched", "current"]


def test_a_copy_in_a_build_folder_is_no_candidate(tmp_path):
    write_tree(tmp_path / "vendor")
    write_tree(tmp_path / "build/_deps/llama-src")
    (tmp_path / "build/CMakeCache.txt").touch()
    assert Checkout(tmp_path).layout.home == tmp_path / "vendor"


def test_a_tree_is_found_while_a_killed_run_has_its_header_removed(small):
    (small / "ggml/include/ggml.h").unlink()
    assert Checkout(small).layout.home == small


def test_an_amend_outside_the_vendored_folder_is_not_thrown_away(git, tmp_path):
    commit_all(git, write_tree(tmp_path, lambda path: path if path == "README.md" else f"vendor/{path}"))
    apply(tmp_path)
    (tmp_path / "README.md").write_text("mine")
    git(tmp_path, "commit", "--all", "--amend", "--no-edit")
    with pytest.raises(InputError, match="amended or squashed"):
        Checkout(tmp_path).revert()


def test_a_file_that_is_gone_from_a_part_that_is_there_is_a_change(archive):
    (archive / LOADER).rename(archive / "src/moved.cpp")
    with pytest.raises(InputError, match=f"{LOADER}: no such file"):
        apply(archive)


def test_an_archive_in_another_repository_leaves_that_alone(git, tmp_path):
    (tmp_path / ".gitignore").write_text("archive\n")
    commit_all(git, tmp_path)
    apply(write_tree(tmp_path / "archive"))
    assert (git(tmp_path, "rev-list", "--count", "HEAD"), git(tmp_path, "status", "--porcelain")) == ("1", "")


def test_an_archive_that_is_committed_after_apply_can_still_be_reverted(git, archive):
    before = snapshot(archive)
    apply(archive)
    Checkout(commit_all(git, archive)).revert()
    assert snapshot(archive) == before


def test_edits_in_a_patched_archive_survive_or_stop_the_run(archive):
    original = (archive / CONVERT).read_text()
    apply(archive)
    replace(archive / CONVERT, OUR_CASE, f"// mine\n{OUR_CASE}")
    (archive / OUR_FOLDER / "mine.txt").write_text("mine")
    apply(archive, **FEWER)
    replace(archive / OUR_FILE, "first", "mine")
    before = snapshot(archive)
    with pytest.raises(InputError, match="changed later"):
        Checkout(archive).revert()
    assert snapshot(archive) == before
    replace(archive / OUR_FILE, "mine", "first")
    Checkout(archive).revert()
    assert sorted((archive / CONVERT).read_text().splitlines()) == sorted([*original.splitlines(), "// mine"])
    assert [path.name for path in (archive / OUR_FOLDER).iterdir()] == ["mine.txt"]


def test_an_archive_with_crlf_files_comes_back_byte_for_byte(archive):
    (archive / CONVERT).write_bytes((archive / CONVERT).read_bytes().replace(b"\n", b"\r\n").rstrip())
    before = snapshot(archive)
    apply(archive)
    assert OUR_CASE.replace("\n", "\r\n").encode() in (archive / CONVERT).read_bytes()
    Checkout(archive).revert()
    assert snapshot(archive) == before


def test_an_archive_that_patch_changed_is_current_but_cannot_be_reverted(archive, tmp_path):
    for name in generate(archive, tmp_path / "out"):
        subprocess.run(["patch", "-p1", "--input", tmp_path / "out" / name], cwd=archive, check=True)
    assert (Checkout(archive).status().state, apply(archive).state) == ("current", "current")
    with pytest.raises(InputError, match="patch -R"):
        Checkout(archive).revert()


@pytest.mark.parametrize("is_killed", [False, True], ids=["Ctrl-C", "killed"])
def test_an_archive_is_patched_wholly_or_not_at_all(archive, monkeypatch, is_killed):
    real = FolderStore._write

    def stops_at_the_loader(self, path, data):
        if path == LOADER and b"llama-ternary.h" in data:
            raise KeyboardInterrupt
        real(self, path, data)

    before = snapshot(archive)
    with monkeypatch.context() as patched:
        patched.setattr(FolderStore, "_write", stops_at_the_loader)
        if is_killed:
            patched.setattr(FolderStore, "_roll_back", lambda _: None)
        with pytest.raises(KeyboardInterrupt):
            apply(archive)
    assert (snapshot(archive) != before, Checkout(archive).status().state == "interrupted") == (is_killed, is_killed)
    assert Checkout(archive).revert().state == "unpatched"
    assert snapshot(archive) == before


def test_runs_at_once_leave_an_archive_with_one_series(archive):
    def attempt(_):
        try:
            return apply(archive).state
        except InputError:
            return "refused"

    before = snapshot(archive)
    with ThreadPoolExecutor(4) as pool:
        assert "applied" in list(pool.map(attempt, range(4)))
    assert Checkout(archive).status().state == "current"
    Checkout(archive).revert()
    assert snapshot(archive) == before


def test_a_damaged_or_foreign_undo_file_is_refused(archive):
    apply(archive)
    foreign = io.BytesIO()
    with zipfile.ZipFile(foreign, "w") as members:
        members.writestr("before/../outside", "text")
    for content, error in [(b"not a zip", "damaged"), (foreign.getvalue(), "outside this folder")]:
        (archive / UNDO_PATH).write_bytes(content)
        with pytest.raises(InputError, match=error):
            Checkout(archive).revert()


@pytest.mark.parametrize("is_tracked", [True, False], ids=["git", "archive"])
@pytest.mark.parametrize("obstacle", ["file", "link", "folder"])
def test_an_ignored_thing_in_our_way_is_refused(git, archive, tmp_path, obstacle, is_tracked):
    (archive / ".gitignore").write_text("ternary\n")
    if is_tracked:
        commit_all(git, archive)
    match obstacle:
        case "file":
            (archive / OUR_FOLDER).write_text("mine")
        case "link":
            (archive / OUR_FOLDER).symlink_to(tmp_path)
        case "folder":
            (archive / OUR_FILE).mkdir(parents=True)
    before = snapshot(archive)
    with pytest.raises(InputError, match=f"{OUR_FOLDER}.*the series needs a"):
        apply(archive)
    assert snapshot(archive) == before


@pytest.mark.slow
@pytest.mark.parametrize("is_tracked", [True, False], ids=["git", "archive"])
def test_revert_with_a_read_only_folder_changes_nothing(git, archive, is_tracked):
    if is_tracked:
        commit_all(git, archive)
    apply(archive)
    (archive / OUR_FOLDER).chmod(0o555)
    before = snapshot(archive)
    result = run_unprivileged("revert", archive)
    assert (result.returncode, f"{OUR_FOLDER}: this folder is read-only" in result.stderr) == (2, True)
    assert (snapshot(archive), Checkout(archive).status().state) == (before, "current")
