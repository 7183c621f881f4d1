"""Where ggml, llama and the tests lie in a tree."""

from tq1gen.tree.layout import Layout, SpecView, folder_prefix
from tq1gen.tree.search import GGML_HEADER, find_layout, is_llama

__all__ = ["GGML_HEADER", "Layout", "SpecView", "find_layout", "folder_prefix", "is_llama"]
