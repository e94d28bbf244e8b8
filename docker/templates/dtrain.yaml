# The flags of `dtrain launch`, which `dtrain launch --help` lists. Those on the command line win.
version: 1
framework: @FRAMEWORK@
script: train.py
args: [--steps, 200]
nodes: 2
checkpoint-dir: ckpt
setup: >-
  python3 -c 'import @MODULE@' 2>/dev/null || { @INSTALL@; }

# For rented machines:
# gpu: RTX_4090
# spot: true
# budget: 5
# data: s3://my-bucket/my-data
