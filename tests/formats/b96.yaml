# One bit a weight, in runs of two shapes.
name: b96
type_id: 301
weights: 96
packing: bits1
zero_point: 1
fields:
  - {name: qs, bytes: 12}
  - {name: d, scale: f16}
runs:
  - {field: qs, offset: 0, bytes: 8, digits: 8}
  - {field: qs, offset: 8, bytes: 1, digits: 8, repeat: 4}
