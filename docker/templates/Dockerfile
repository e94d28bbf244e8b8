# `dtrain image build` builds this, and keeps the agent in .dtrain/ up to date.
ARG BASE=@BASE@
FROM ${BASE}

RUN python -c 'import @MODULE@' 2>/dev/null || { export PIP_NO_CACHE_DIR=1; @INSTALL@; }
COPY .dtrain/dtrain-agent /usr/local/bin/dtrain-agent

ARG CODE_DIR=.
COPY ${CODE_DIR} /code
WORKDIR /code

# The agent finds its place among the nodes from the platform's variables, or from torchrun's flags.
ENTRYPOINT ["dtrain-agent", "run", "--framework", "@FRAMEWORK@"]
CMD ["train.py"]
