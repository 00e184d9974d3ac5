# docker build --target sidecar -t agent-reach/sidecar .
# docker build --target control-plane -t agent-reach/control-plane .

# Any image with glibc, a shell, and Python 3.11 to 3.14 as `python3`.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS tools
ARG PIP_INDEX_URL
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# pip stays in an environment of its own, which no final image gets.
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/reach
COPY constraints.txt /source/

FROM tools AS sidecar-build
ARG PIP_INDEX_URL
COPY deploy/images/sidecar-requirements.txt /source/
RUN /opt/pip/bin/pip --python /opt/reach install --constraint /source/constraints.txt \
        --requirement /source/sidecar-requirements.txt
COPY . /source
RUN /opt/pip/bin/pip --python /opt/reach install --no-deps /source \
    && cd /opt/reach && rm -f bin/reachctl bin/reach-control bin/reach-injector \
    && cd lib/python3*/site-packages/agent_reach && rm -r control_plane reachctl

FROM tools AS control-plane-build
ARG PIP_INDEX_URL
COPY . /source
RUN /opt/pip/bin/pip --python /opt/reach install --constraint /source/constraints.txt /source
ARG WITH_MODEL=0
ARG HF_ENDPOINT
# Only the converted model is kept, not the download that it is made from.
RUN mkdir /models && if [ "$WITH_MODEL" = 1 ]; then \
        HF_HOME=/tmp/hub /opt/reach/bin/python -c \
            "from agent_reach.control_plane.routing.encoder import load_encoder; load_encoder(None)" \
        && mv /tmp/hub/agent-reach /models/ && rm -r /tmp/hub; \
    fi

FROM ${BASE} AS runtime
# A new volume takes the owner of the folder that it covers.
RUN echo "reach:x:65532:65532::/tmp:/bin/false" >> /etc/passwd && mkdir /data && chown 65532:65532 /data
ENV PATH=/opt/reach/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532

FROM runtime AS sidecar
COPY --from=sidecar-build /opt/reach /opt/reach
ENTRYPOINT ["reach-sidecar"]

FROM runtime AS control-plane
COPY --from=control-plane-build --chown=65532:65532 /models /models
COPY --from=control-plane-build /opt/reach /opt/reach
ENV HF_HOME=/models HF_HUB_DISABLE_TELEMETRY=1
ENTRYPOINT ["reach-control"]
