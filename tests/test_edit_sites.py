"""Each case is a rule and a diff: lines that start with + are to be added, and those with - removed."""

import re
import textwrap

import pytest
import yaml
from pydantic import TypeAdapter

from tq1gen.edit.sites import edit_source
from tq1gen.edit.source import MissingSite, Source
from tq1gen.render import Renderer
from tq1gen.spec import load_format
from tq1gen.spec.sites import Site

CASE = "{kind: case, function: f, after: A}"
LABEL = "{kind: label, function: f, after: A}"
ELEMENT = "{kind: element, list: types, after: A}"

RULES = {
    "enumerator, by its value, and the count follows": (
        "a.h", "{kind: enumerator, enum: type, count: COUNT}", "N = 142,", """
         enum type f(enum type t);
         enum type {
             A = 0x10,
             B, // = 200
        +    N = 142,
        -    COUNT = 18,
        +    COUNT = 143,
         };
        """),
    "enumerator, in a gap below the count": (
        "a.h", "{kind: enumerator, enum: type, count: COUNT}", "N = 5,", """
         enum type {
             A = 1,
        +    N = 5,
             B = 9,
             COUNT
         };
        """),
    "enumerator, with a count that C worked out": (
        "a.h", "{kind: enumerator, enum: type, count: COUNT}", "N = 5,", """
         enum type {
             A,
        +    N = 5,
        -    COUNT
        +    COUNT = 6
         };
        """),
    "enumerator, in Python": (
        "a.py", "{kind: enumerator, enum: Type}", "N = 5", """
         class Type(IntEnum):
             A = 1  # first
        +    N = 5

             GUESSED = 1024
        """),
    "element, by its designator": (
        "a.c", '{kind: element, list: types, after: "[A]"}', "[N] = {\n    .size = 2,\n},", """
         static const struct traits types[COUNT] = {
             [A] = {
                 .size = 1,
             },
        +    [N] = {
        +        .size = 2,
        +    },
             [B] = { .like = A },
         };
        """),
    "element, by the first member of its struct": (
        "a.cpp", """{kind: element, list: types, after: '"A"'}""", '{ "N", 2 },', """
         static const std::vector<option> types = {
             { "A", 1 },
        +    { "N", 2 },
             { "B", 3 },
         };
        """),
    "element, by its key in a dict": (
        "a.py", "{kind: element, list: types, after: Type.A}", "Type.N: (2, 2),", """
         types: dict[Type, tuple] = {
             Type.A: (1, 1),  # one
        +    Type.N: (2, 2),
             Type.B: (3, 3),
         }
        """),
    "declaration, in Python": (
        "a.py", "{kind: declaration, after: class A}", "\nclass N:\n    pass", """
         class A(Base):
             size = 1
        +
        +class N:
        +    pass

         class AB:
             size = 2
        """),
    "expression, at each occurrence in the function": (
        "a.cu", "{kind: expression, function: f, after: i*stride}", "*has(i)", """
         int g(int i) { return i*stride; }
         int f(int i) {
             // i*stride
        -    load(x + i * stride, i*stride_y);
        +    load(x + i * stride*has(i), i*stride_y);
        -    return i*stride;
        +    return i*stride*has(i);
         }
        """),
    "statement, not in a kernel whose launch bounds call the function": (
        "a.cu", "{kind: statement, function: f, at: start}", "g();", """
         int f(int t) {
        +    g();
             return t;
         }
         __launch_bounds__(f(1)*32, 1)
         static __global__ void kernel() {
         }
        """),
    "case, not in a prototype, a caller, a comment or a string": (
        "a.cu", CASE, "case N:\n    return 9;", """
         int f(int t);
         int g(int t) { switch (t) { case A: return f(t); } }
         int f(int t) {
             puts("case A:");
             switch (t) {
                 // case A: case N:
                 case A:
                     return 1; // one
        +        case N:
        +            return 9;
                 case AB:
                     return 2;
             }
         }
        """),
    "case after a group that falls through": (
        "a.cu", CASE, "{{ neighbour | replace('A', 'N') }}", """
         void f(int t) {
           switch (t) {
             case A:
             case B:
               first();
             case C:
               second();
               break;
        +    case N:
        +      first();
        +      second();
        +      break;
           }
         }
        """),
    "case stays outside a conditional that follows": (
        "a.cu", CASE, "case N: break;", """
         void f(int t) {
             switch (t) {
                 case A: { g(); break; }
        +        case N: break;
         #ifdef X
                 case B: break;
         #endif
             }
         }
        """),
    "case on a crowded line": (
        "a.cu", CASE, "case N: return 9;", """
         int f(int t) {
        -    switch (t) { case A : return 1; default: return 0; }
        +    switch (t) { case A : return 1;
        +    case N: return 9;
        +    default: return 0; }
         }
        """),
    "label within one outer case": (
        "a.cu", "{kind: label, function: f, within: Y, after: A}", "case N:", """
         bool f(int op, int t) {
             switch (op) {
                 case X:
                     switch (t) { case A: case N: return true; }
                 case Y:
                 case Z:
                     switch (t) {
                         case A:
        +                case N:
                             return true;
                     }
             }
         }
        """),
    "label before a body on the same line": (
        "a.cu", LABEL, "case N:", """
         bool f(int t) {
             switch (t) {
        -        case A: return true;
        +        case A:
        +        case N:
        +        return true;
             }
         }
        """),
    "include of exactly that path": (
        "a.cu", "{kind: include, after: b.cuh}", '#include "n.cuh"', """
         #include "sub/b.cuh"
         // #include "n.cuh"
         #include "b.cuh"
        +#include "n.cuh"
         #include <c>
        """),
    "declaration under a template head": (
        "a.cu", "{kind: declaration, after: 'struct traits<A>'}", "\ntemplate<> struct traits<N> {};", """
         template<>
         struct traits< A >
         {
             int a;
         };
        +
        +template<> struct traits<N> {};
         int b;
        """),
    "declaration, before the definition and its comment": (
        "a.cu", "{kind: declaration, before: 'static void f('}", "static int n;", """
         static void f();
        +static int n;
         /* what f
            does */
         static void f() {}
        """),
    "statement, before its comment and at any depth": (
        "a.cu", "{kind: statement, function: f, before: 'if (b'}", "#ifdef N\nn();\n#endif", """
         void f() {
             if (a) {
                 g(); // about g
        +#ifdef N
        +        n();
        +#endif
                 // about b
                 if (b) { h(); } else if (b + 1) { h(); }
             }
         }
        """),
    "statement, after all of it": (
        "a.cu", "{kind: statement, function: f, after: 'const int a'}", "n();", """
         void f() {
             const int a =
                 1;
        +    n();
             const int ab = 2;
         }
        """),
    "statement at the start": (
        "a.cu", "{kind: statement, function: [f, g], at: start}", "n();", """
         void f(int a,
                int b) {
        +    n();
             // first
             h();
         }
         void g() {
        +    n();
         }
        """),
    "element after the neighbour's line": (
        "a.cpp", ELEMENT, "N,", """
         const int types[] = {
             A, B, // these
        +    N,
             C,
         };
         const int others[] = { A, N };
        """),
    "element after a last one without a comma": (
        "a.cpp", ELEMENT, "N,", """
         const int types[] = {
        -    A
        +    A,
        +    N,
         };
        """),
    "element in a list of one line": (
        "a.cpp", ELEMENT, "N,", """
        -const int types[] = {B, A};
        +const int types[] = {B, A, N};
        """),
    "element that was commented out": (
        "a.cpp", ELEMENT, "N,", """
         const int types[] = {
             A,
        -    // N, // TODO
        +    N,
         };
        """),
    "element that was commented out with another": (
        "a.cpp", ELEMENT, "N,", """
         const int types[] = {
             A,
        +    N,
        -    // N, M, // TODO
        +    // M, // TODO
         };
        """),
    "element in Python": (
        "a.py", """{kind: element, list: TYPES, after: '"A"'}""", '"N",', """
         OTHERS = ["A"]
         TYPES = [
             'A',
        +    "N",
         ]
        """),
    "cmake command, past quoted and commented parentheses": (
        "CMakeLists.txt", "{kind: cmake, after: 'list(APPEND A'}", "# why\nset(N 1)", """
         # list(APPEND A 1)
         if (X)
             list(APPEND A ")" # )
                  (b))
        +    # why
        +    set(N 1)
         endif()
        """),
    "heading outside code": (
        "a.md", "{kind: heading, before: Next}", "### New\n\n", """
         ```sh
         # Next
         ```
        +### New
        +
         ## Next
        """),
    "mmq rows from the neighbour's": (
        "mmq-config-x.cuh", "{kind: mmq_rows, after: A}",
        "{% for row in rows %}CASE(N, {{ row.threads }}, {{ row.tokens }}, {{ row.fallback }});\n{% endfor %}", """
         config get(int type) {
             CASE(A, 256, 1, 128,  8, L, K, true, true);
             CASE(A, 128, 1, 128, 16, L, K, true, false);
        +    CASE(N, 256, 8, True);
        +    CASE(N, 128, 16, False);
             return config(A, 1);
         }
        """),
}  # fmt: skip


def edit(source, site, text):
    renderer = Renderer([load_format()])
    rule = TypeAdapter(Site).validate_python(yaml.safe_load(site))
    return edit_source(source, rule, lambda **variables: renderer.text(text, **variables))


def side(diff, without, newline):
    lines = textwrap.dedent(diff).strip("\n").splitlines()
    return "".join(line[1:] + newline for line in lines if not line.startswith(without)).encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("path", "site", "text", "diff"), RULES.values(), ids=RULES)
def test_a_rule_gives_the_expected_file_and_then_finds_its_text_there(path, site, text, diff, newline):
    source = Source(path, side(diff, "+", newline))
    assert edit(source, site, text) == []
    assert source.data.decode() == side(diff, "-", newline).decode()
    assert "is already there" in edit(source, site, text)[0]
    assert source.data == side(diff, "-", newline)


@pytest.mark.parametrize(
    ("site", "code", "error"),
    [
        (CASE, "int f(int t);", "no definition of f"),
        (CASE, "int f(int t) { switch (t) { case B: return 1; } }", "no `case A` in f"),
        (CASE, "void f(int t) { switch (t) { case A: g(); } }", "no break or return after `case A` in f"),
        (LABEL, "void f() { switch (a) { case A: break; } switch (b) { case A: break; } }", "is there 2 times, not 1"),
        ("{kind: include, after: b.cuh}", '// #include "b.cuh"\n', "no #include of b.cuh"),
        ("{kind: declaration, after: int a}", "void f() {\n#if X\nint a;\n#endif\n}", "no declaration `int a`"),
        ("{kind: statement, function: f, after: g()}", "void f() { h(g()); }", "no statement `g()` in f"),
        (ELEMENT, "int types[] = {B};", "no A in types"),
        ("{kind: enumerator, enum: type}", "enum type t;", "no enum named type"),
        ("{kind: enumerator, enum: type, count: COUNT}", "enum type { A };", "no COUNT in type"),
        ("{kind: enumerator, enum: type}", "enum type { A = X + 1 };", "`X + 1` is not a number"),
        ("{kind: mmq_rows, after: A}", "void f() { CASE(A, 1, 2); }", "does not have the columns"),
    ],
)
def test_a_missing_site_names_the_file_and_the_construct(site, code, error):
    with pytest.raises(MissingSite, match=rf"^a\.cu: .*{re.escape(error)}"):
        edit(Source("a.cu", code.encode()), site, "n")
