# CUDA PyTorch, with the agent in place of torchrun. After agent.Dockerfile:
#
#   docker build -f docker/pytorch.Dockerfile -t dtrain-pytorch docker
ARG BASE=pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
ARG AGENT=dtrain-agent
FROM ${AGENT} AS agent

FROM ${BASE}
COPY --from=agent /dtrain-agent /usr/local/bin/dtrain-agent
WORKDIR /workspace
ENTRYPOINT ["dtrain-agent", "run"]
