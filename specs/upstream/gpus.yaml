# What an MMQ tile must fit into, and the mmq-config tables through which llama.cpp serves each GPU.
# NVIDIA's figures are those of the CUDA C++ Programming Guide, "Technical Specifications per Compute Capability".
# Memory is in KiB. `mma` says that llama.cpp's MMQ kernel uses matrix instructions there, and not dp4a.
gpus:
  - {capability: 500, tables: [pascal, pascal-older], mma: false, limits: {block_memory: 48, memory: 64, registers: 65536, threads: 2048}}
  - {capability: 600, tables: [pascal, pascal-older], mma: false, limits: {block_memory: 48, memory: 64, registers: 65536, threads: 2048}}
  - {capability: 610, tables: [pascal, pascal-dp4a], mma: false, limits: {block_memory: 48, memory: 96, registers: 65536, threads: 2048}}
  - {capability: 620, tables: [pascal, pascal-dp4a], mma: false, limits: {block_memory: 48, memory: 64, registers: 65536, threads: 2048}}
  - {capability: 700, tables: [ampere], mma: false, limits: {block_memory: 96, memory: 96, registers: 65536, threads: 2048}}
  - {capability: 720, tables: [ampere], mma: false, limits: {block_memory: 96, memory: 96, registers: 65536, threads: 2048}}
  - {capability: 750, tables: [ampere], mma: true, limits: {block_memory: 64, memory: 64, registers: 65536, threads: 1024}}
  - {capability: 800, tables: [ampere], mma: true, limits: {block_memory: 163, memory: 164, registers: 65536, threads: 2048}}
  - {capability: 860, tables: [ampere], mma: true, limits: {block_memory: 99, memory: 100, registers: 65536, threads: 1536}}
  - {capability: 870, tables: [ampere], mma: true, limits: {block_memory: 163, memory: 164, registers: 65536, threads: 1536}}
  - {capability: 890, tables: [ampere], mma: true, limits: {block_memory: 99, memory: 100, registers: 65536, threads: 1536}}
  - {capability: 900, tables: [ampere], mma: true, limits: {block_memory: 227, memory: 228, registers: 65536, threads: 2048}}
  - {capability: 1000, tables: [ampere], mma: true, limits: {block_memory: 227, memory: 228, registers: 65536, threads: 2048}}
  - {capability: 1100, tables: [ampere], mma: true, limits: {block_memory: 227, memory: 228, registers: 65536, threads: 1536}}
  - {capability: 1200, tables: [ampere], mma: true, limits: {block_memory: 99, memory: 100, registers: 65536, threads: 1536}}
  # HIP reads `occupancy` as waves on an execution unit, so only the memory of one block is checked.
  - {tables: [gcn, rdna2], mma: false, limits: {block_memory: 64}}
  - {tables: [cdna, rdna3, rdna3-5, rdna4], mma: true, limits: {block_memory: 64}}
