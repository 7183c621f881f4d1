# llama.cpp's look, for the C++ files that are rendered whole.
BasedOnStyle: LLVM
AlignConsecutiveAssignments: Consecutive
AlignConsecutiveDeclarations: Consecutive
AllowShortCaseLabelsOnASingleLine: true
AllowShortFunctionsOnASingleLine: Inline
AttributeMacros: [__host__, __device__, __global__, __forceinline__, __launch_bounds__]
BreakTemplateDeclarations: Yes
ColumnLimit: 120
FixNamespaceComments: true
IndentCaseLabels: true
IndentWidth: 4
InsertNewlineAtEOF: true
LineEnding: LF
PointerAlignment: Middle
ReflowComments: Never
SortIncludes: Never
SpaceAfterCStyleCast: true
Standard: c++17
