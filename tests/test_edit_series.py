"""A series spec worked through a small tree in memory."""

import pytest
import yaml

from tq1gen.edit import make_changes
from tq1gen.errors import InputError
from tq1gen.render import Renderer
from tq1gen.spec import Arch, Selection, Series, load_format

TREE = {
    "a.cu": b'#include "a.h"\nint f(int t) {\n    switch (t) {\n        case A:\n            return 1;\n    }\n}\n',
    "mmq-config-one.cuh": b"void one() {\n    CASE(A, 256, 1, 128, 8, L, K, true, true);\n}\n",
    "mmq-config-two.cuh": b"void two() {\n    CASE(A, 512, 1, 128, 16, L, K, true, true);\n}\n",
    "mmq-config-none.cuh": b"void none() {}\n",
}
FORMATS = tuple(load_format().model_copy(update={"name": name}) for name in ("x", "y", "z"))
INCLUDE = {"file": "a.cu", "site": {"kind": "include", "after": "a.h"}, "text": '#include "n.h"'}
ROWS = {
    "file": "mmq-config-*.cuh",
    "site": {"kind": "mmq_rows", "after": "A"},
    "text": "{% for row in rows %}CASE(N, {{ row.threads }}, {{ row.tokens }});\n{% endfor %}",
}


@pytest.fixture
def make(tmp_path):
    (tmp_path / "plain.h").write_text("int  {{ untouched }} ;\n")

    def make(*patches, archs=(), tree=TREE, requires=(), field=slice(2)):
        series = Series(name="test", requires=requires, patches=[{"message": "patch", **patch} for patch in patches])
        return make_changes(tree, Selection(FORMATS, archs, ("test",)), [series], tmp_path)[field]

    return make


def arch_for(table):
    tile = "rows: 32, threads: 64, occupancy: 1"
    tiles = f"[{{tokens: [8, 24], {tile}}}, {{tokens: [32], fallback: true, {tile}}}]"
    return Arch(name="mine", provenance="a guess", mmq={"table": table, "tiles": yaml.safe_load(tiles)})


@pytest.mark.parametrize("side", ["before", "after"])
def test_each_keeps_the_order_of_the_formats(make, side):
    site = {"kind": "statement", "function": "f", side: "switch"}
    (change,), _ = make({"edits": [{"file": "a.cu", "each": "format", "site": site, "text": "{{ format.name }}();"}]})
    assert b"    x();\n    y();\n    z();\n" in change.files["a.cu"]


def test_a_later_patch_builds_on_an_earlier_one(make):
    later = {**INCLUDE, "site": {"kind": "include", "after": "n.h"}, "text": '#include "m.h"'}
    (first, second), _ = make({"message": "for {{ type_names }}", "edits": [INCLUDE]}, {"edits": [later]})
    assert first.subject == "for X, Y and Z"
    assert b"m.h" not in first.files["a.cu"]
    assert b'"a.h"\n#include "n.h"\n#include "m.h"\n' in second.files["a.cu"]


def test_when_decides_by_the_specs_and_the_tree(make):
    file = {"path": "{{ format.name }}.h", "template": "plain.h", "each": "format", "when": "format.name != 'y'"}
    (change,), _ = make(
        {"when": "archs", "edits": [INCLUDE]},
        {"when": "tree_has('a.cu', 'case B')", "edits": [INCLUDE]},
        {"when": "tree_has('a.cu', 'switch(t)')", "files": [file]},
    )
    assert change.files == {"x.h": b"int  {{ untouched }} ;\n", "z.h": b"int  {{ untouched }} ;\n"}


def test_an_optional_patch_is_left_out_whole_and_a_required_one_refused(make):
    patch = {"edits": [INCLUDE, {**INCLUDE, "site": {"kind": "include", "after": "gone.h"}}]}
    (change,), notes = make({**patch, "optional": True}, {"edits": [ROWS]})
    assert "a.cu" not in change.files
    assert notes == ['left out "patch": a.cu: no #include of gone.h']
    with pytest.raises(InputError, match=r"a\.cu: no #include of gone\.h"):
        make(patch)


def test_a_patch_is_lost_for_what_it_relies_on_but_not_for_its_condition(make):
    unmet = {"file": "a.cu", "contains": "case B", "otherwise": "It needs that."}
    patches = [
        {"message": "unmet", "requires": [unmet], "files": [{"path": "b.h", "template": "plain.h"}]},
        {"message": "follower", "needs": "b.h"},
        {"message": "ruled out", "when": "tree_has('a.cu', 'case B')"},
    ]
    patches = [{**patch, "optional": True, "edits": [INCLUDE]} for patch in patches]
    assert make(*patches, field=2) == ["unmet", "follower"]


def test_a_patch_that_the_tree_has_is_dropped(make):
    (change,), _ = make({"edits": [INCLUDE]})
    changes, notes = make({"edits": [INCLUDE]}, tree={**TREE, **change.files})
    assert (changes, notes) == ([], ['a.cu: `#include "n.h"` is already there'])


def test_an_edit_is_already_there_even_if_it_has_split_the_tokens_that_it_uses(make):
    site = {"kind": "expression", "function": "f", "after": "return", "uses": "return 1"}
    patch = {"edits": [{"file": "a.cu", "site": site, "text": " t ? 2 :"}]}
    (change,), _ = make(patch)
    assert make(patch, tree={**TREE, **change.files})[0] == []


def test_a_python_statement_with_a_comment_is_not_added_twice(make):
    edit = {"file": "a.py", "site": {"kind": "declaration", "after": "a = 1"}, "text": "import b  # why"}
    assert make({"edits": [edit]}, tree={"a.py": b"a = 1\nimport b  # why\n"})[0] == []


def test_a_file_of_the_tree_is_never_overwritten(make):
    file = {"path": "a.cu", "template": "plain.h"}
    with pytest.raises(InputError, match="a file of its own"):
        make({"files": [file]})
    assert make({"files": [{**file, "keep_existing": True}]}) == ([], ["a.cu: already there"])


def test_a_table_gets_its_architectures_rows_or_else_its_own(make):
    (change,), _ = make({"edits": [ROWS]}, archs=(arch_for("one"),))
    assert set(change.files) == {"mmq-config-one.cuh", "mmq-config-two.cuh"}
    assert b"CASE(N, 64, 8);\n    CASE(N, 64, 24);\n    CASE(N, 64, 32);\n" in change.files["mmq-config-one.cuh"]
    assert b"CASE(N, 512, 16);\n" in change.files["mmq-config-two.cuh"]


def test_a_tile_with_threads_that_the_kernel_cannot_map_is_refused(make):
    with pytest.raises(
        InputError, match=r"`mine`: in mmq-config-two\.cuh, an MMQ tile of 32 rows takes 128 threads, not 64"
    ):
        make({"edits": [ROWS]}, archs=(arch_for("two"),))


def test_rows_for_a_table_that_the_tree_lacks_are_reported(make):
    assert "no MMQ table `tow`" in make({"edits": [ROWS]}, archs=(arch_for("tow"),))[1][0]


def test_a_glob_must_match_a_file(make):
    with pytest.raises(InputError, match="no such file has `A`"):
        make({"edits": [ROWS]}, tree={"mmq-config-none.cuh": b""})


def test_an_unmet_requirement_gives_its_reason(make):
    with pytest.raises(InputError, match=r"a\.cu: no `case B`\. Too old\."):
        make(requires=[{"file": "a.cu", "contains": "case B", "otherwise": "Too old."}])


def test_only_whole_cpp_files_are_formatted(tmp_path):
    text = '#include "b.h"\n#include "a.h"\nint*{{ formats[0].name }};\n'
    for name in ("file.cuh.j2", "rows.j2"):
        (tmp_path / name).write_text(text)
    renderer = Renderer(FORMATS, templates=tmp_path)
    assert renderer.file("file.cuh.j2") == '#include "b.h"\n#include "a.h"\nint * x;\n'
    assert renderer.file("rows.j2").endswith("int*x;\n")


def test_a_patch_can_serve_some_formats_while_a_shared_file_covers_all(make, tmp_path):
    (tmp_path / "names.j2").write_text("{{ type_names }}")
    files = [{"path": "own", "template": "names.j2"}, {"path": "shared", "template": "names.j2", "shared": True}]
    notes = [{"each": "format", "when": "format.name == 'y'", "text": "no {{ format.name }}"}]
    some = {"message": "for {{ type_names }}", "formats": "format.name != 'y'", "files": files, "notes": notes}
    (change,), printed = make(some, {"formats": "false", "edits": [INCLUDE]})
    assert (change.subject, printed) == ("for X and Z", ["no y"])
    assert change.files == {"own": b"X and Z", "shared": b"X, Y and Z"}


def test_a_shared_file_keeps_the_edits_of_the_backend_that_wrote_it(make, tmp_path):
    (tmp_path / "b.h").write_text('#include "a.h"\n')
    file = {"path": "b.h", "template": "b.h"}
    changes, _ = make({"files": [file], "edits": [{**INCLUDE, "file": "b.h"}]}, {"files": [{**file, "shared": True}]})
    assert [change.files for change in changes] == [{"b.h": b'#include "a.h"\n#include "n.h"\n'}]
