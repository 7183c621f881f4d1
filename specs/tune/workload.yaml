# What `tq1gen tune` times, in the notation of docs/bench.md.

# For the tensor-core kernels: the products of a dense and of a MoE layer, on both sides of each crossover.
products:
  - 6144x4096:1,2,4,8,16,32,64,128,512
  - 4096x4096:1,512
  - 12288x4096:1,4,128
  - 24576x4096:1,8,96
  - 4096x12288:1,4,8,48,512
  - 2560x6912:1,24,300
  - 4999x2816:3,200
  - 768x2048/8of128:1,8,32,512
  - 2048x768/8of128/down:1,512

# For MMQ: each tile is timed on these, with as many tokens as it is wide. The widest also gets a whole prompt.
matrices: [4096x4096, 12288x4096]
ragged_matrices: [4999x2816]
prompt: 512
