# 1.6875 bits a weight: five base-3 digits in each byte of qs, four in each byte of qh.
name: tq1_0
weights: 256
packing: base3
zero_point: 1
fields:  # in memory order
  - {name: qs, bytes: 48}
  - {name: qh, bytes: 4}
  - {name: d, scale: f16}
runs:  # in weight order
  - {field: qs, offset: 0, bytes: 32, digits: 5}
  - {field: qs, offset: 32, bytes: 16, digits: 5}
  - {field: qh, offset: 0, bytes: 4, digits: 4}
