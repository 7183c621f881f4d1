# A block that suits MMQ, but is too short for the tensor-core kernels.
name: t32
type_id: 61
weights: 32
packing: bits2
zero_point: 1
fields:
  - {name: d, scale: f16}
  - {name: qs, bytes: 8}
runs:
  - {field: qs, offset: 0, bytes: 8, digits: 4}
