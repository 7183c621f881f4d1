# Runs at odd offsets, the scale between them, and an id in the gap below the others.
name: t64
type_id: 60
weights: 64
packing: base3
zero_point: 1
fields:
  - {name: qh, bytes: 2}
  - {name: d, scale: f16}
  - {name: qs, bytes: 12}
runs:
  - {field: qs, offset: 0, bytes: 3, digits: 5, repeat: 4}
  - {field: qh, offset: 0, bytes: 2, digits: 2}
