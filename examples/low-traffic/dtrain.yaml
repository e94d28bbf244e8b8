script: ../charlm/train.py
args: [--steps, 300, --layers, 1, --log-every, 100, --save-every, 100]
nodes: 2
low-traffic: true
sync-every: 25
