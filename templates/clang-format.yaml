# llama.cpp's look, for the C++ files that are rendered whole and for those in cuda/ that are copied.
BasedOnStyle: LLVM
AlignConsecutiveAssignments: Consecutive
AlignConsecutiveDeclarations: Consecutive
AllowShortCaseLabelsOnASingleLine: true
AllowShortFunctionsOnASingleLine: Inline
AttributeMacros: [__host__, __device__, __global__, __forceinline__]
BreakTemplateDeclarations: Yes
ColumnLimit: 140
Cpp11BracedListStyle: false
FixNamespaceComments: true
IndentCaseLabels: true
IndentWidth: 4
InsertNewlineAtEOF: true
LineEnding: LF
PenaltyReturnTypeOnItsOwnLine: 1000
PointerAlignment: Middle
ReflowComments: Never
SortIncludes: Never
SpaceAfterCStyleCast: true
Standard: c++17
StatementMacros: [__launch_bounds__]
