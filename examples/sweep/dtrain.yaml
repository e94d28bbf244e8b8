script: ../charlm/train.py
args: [--steps, 60, --layers, 1, --learning-rate, "{lr}", --width, "{width}"]
grid:
  lr: [1e-3, 1e-2]
  width: [32, 64]
best: loss:min
nodes: 2
