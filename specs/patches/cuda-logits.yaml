when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/fusion/engine.cuh
message: |
  CUDA: a quicker K-quant output matrix in {{ type_names }} models

  llama-quantize leaves that matrix in Q4_K or Q6_K, and beside ternary
  layers it is up to a fifth of a token's time. The dot products are MMVQ's.
files:
  - {path: ggml/src/ggml-cuda/ternary/fusions/logits.cu, template: cuda/fusions/logits.cu}
