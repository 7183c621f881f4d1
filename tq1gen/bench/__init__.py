"""Times single ops and whole models of a llama.cpp build, beside the types that upstream already runs."""
