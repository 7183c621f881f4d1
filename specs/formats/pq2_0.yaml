# 2.125 bits a weight: Q2_0's packing with a scale for each 128 weights. The numbers are those of PrismML's fork.
name: pq2_0
type_id: 142
file_type: 141
weights: 128
packing: bits2
zero_point: 1
fields:  # in memory order
  - {name: d, scale: f16}
  - {name: qs, bytes: 32}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 1, digits: 4, repeat: 32}
