optional: true
when: >-
  tree_has("src/models/bitnet.cpp", "load_arch_hparams") and tree_has("src/llama-hparams.h", "llm_ffn_op")
  and not tree_has("src/llama-arch.cpp", "LLM_ARCH_BITNET_B158")
message: |
  llama: run BitNet b1.58 2B4T

  Its files name the architecture bitnet-b1.58, which is bitnet with ReLU
  squared. Files named bitnet keep SiLU.

  The converter could not map this model's sub-norms or its vocabulary, and
  divided by the scales of layers that multiply by them.
files:
  - {path: src/llama-bitnet.h, template: llama/llama-bitnet.h}
  - path: conversion/bitnet_b158.py
    when: &has_converter tree_has("conversion/bitnet.py", "class BitnetModel")
    template: llama/bitnet_b158.py.j2
edits:
  - file: src/llama-model-loader.cpp
    site: {kind: include, after: gguf.h}
    text: '#include "llama-bitnet.h"'
  - file: src/llama-arch.cpp
    site: {kind: include, after: llama-arch.h}
    text: '#include "llama-bitnet.h"'
  - file: src/llama-arch.cpp
    site: {kind: statement, function: llm_arch_from_string, at: start}
    text: |+
      if (name == LLAMA_ARCH_NAME_BITNET_B158) {
          return LLM_ARCH_BITNET;
      }

  - file: src/llama-model-loader.cpp
    site: {kind: statement, function: llama_model_loader, before: n_kv = gguf_get_n_kv(metadata), uses: arch_name}
    text: |+
      llama_bitnet_adopt_metadata(metadata, arch_name);

  - file: src/models/bitnet.cpp
    site: {kind: include, after: models.h}
    text: '#include "llama-bitnet.h"'
  - file: src/models/bitnet.cpp
    site: {kind: statement, function: load_arch_hparams, at: start, uses: ml}
    text: |+
      hparams.llm_ffn_op = ml.get_arch_name() == LLAMA_ARCH_NAME_BITNET_B158 ? LLM_FFN_RELU_SQR : LLM_FFN_SILU;

  - file: src/models/bitnet.cpp
    site: {kind: expression, function: graph, after: "NULL, NULL, NULL, NULL,", uses: "NULL, LLM_FFN_SILU, LLM_FFN_PAR"}
    text: " hparams.llm_ffn_op == LLM_FFN_RELU_SQR ? LLM_FFN_RELU_SQR :"
  - file: conversion/bitnet.py
    when: *has_converter
    site: {kind: declaration, after: class BitnetModel}
    text: |


      from . import bitnet_b158  # noqa: E402, F401 (it builds on the class above, and takes over BitNetForCausalLM)
