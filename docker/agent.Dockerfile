# The agent alone, for `COPY --from=dtrain-agent /dtrain-agent /usr/local/bin/`. After `make`:
#
#   docker build -f docker/agent.Dockerfile -t dtrain-agent build/bin
FROM scratch
COPY dtrain-agent /dtrain-agent
ENTRYPOINT ["/dtrain-agent"]
