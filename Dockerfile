# Any base with python3 (3.14 or later) and its venv module will do.
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY . .
# pip stays in an environment of its own, which the final image leaves behind.
RUN python3 -m venv /opt/pip \
    && python3 -m venv --without-pip /opt/toporoute \
    && /opt/pip/bin/pip --python /opt/toporoute/bin/python install --no-cache-dir --no-compile --constraint constraints.txt .
# Importing writes bytecode for just the modules in use; most of the Kubernetes client is not.
RUN /opt/toporoute/bin/python -I -c "import webhook.cli.main, webhook.cli.serve, webhook.server.supervisor, webhook.server.worker"

FROM ${BASE_IMAGE}
COPY --from=build /opt/toporoute /opt/toporoute
USER 65532:65532
EXPOSE 10250
ENTRYPOINT ["/opt/toporoute/bin/toporoute"]
CMD ["serve", "--host=0.0.0.0", "--cert-dir=/tmp/certs"]
