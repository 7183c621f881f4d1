# 2.0625 bits a weight: four 2-bit digits in each byte.
name: tq2_0
weights: 256
packing: bits2
zero_point: 1
fields:  # in memory order
  - {name: qs, bytes: 64}
  - {name: d, scale: f16}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 32, digits: 4, repeat: 2}
