script: classify.py
nodes: 2
resume-args: --resume {checkpoint}
