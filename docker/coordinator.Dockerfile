# dtrain itself, for a laptop that is not Linux. From the root of a checkout:
#
#   docker build -f docker/coordinator.Dockerfile -t dtrain .
ARG BASE=debian:13-slim

FROM ${BASE} AS build
RUN apt-get update -qq && apt-get install -qq -y --no-install-recommends make
COPY . /source
RUN make -C /source dist && mkdir /unpacked \
    && tar -xzf /source/build/dtrain-*-linux-"$(uname -m)".tar.gz -C /unpacked --strip-components=1

FROM ${BASE}
# git tells dtrain which files are code, and the project belongs to another user than root.
RUN apt-get update -qq \
    && apt-get install -qq -y --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*'
COPY --from=build /unpacked /opt/dtrain
ENV PATH=/opt/dtrain/bin:$PATH LANG=C.UTF-8
# The keys and DTRAIN_HOME are in the home folder, which should be a volume.
WORKDIR /project
CMD ["bash"]
