# Any image with CPython 3.11 or later and its venv module. Give a digest to make the build repeatable.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
WORKDIR /source
COPY .ci/requirements.txt .ci/build-requirements.txt ./
# The build tools get an environment of their own, so the image holds neither them nor their pip.
RUN python3 -m venv /tools \
 && python3 -m venv --without-pip /opt/audit-sidecar \
 && /tools/bin/pip install --require-hashes -r build-requirements.txt \
 && /tools/bin/pip --python /opt/audit-sidecar install --require-hashes -r requirements.txt
COPY pyproject.toml README.md ./
COPY sidecar sidecar
# `pip check` fails if the lock file has fallen behind pyproject.toml.
RUN /tools/bin/hatchling build -t wheel \
 && /tools/bin/pip --python /opt/audit-sidecar install --no-deps --no-index dist/*.whl \
 && /tools/bin/pip --python /opt/audit-sidecar check

FROM ${BASE}
COPY --from=build /opt/audit-sidecar /opt/audit-sidecar
ENV PATH=/opt/audit-sidecar/bin:/usr/local/bin:/usr/bin:/bin
# Proves that the program loads, and caches the standard library's bytecode, which a read-only root cannot.
RUN audit-sidecar serve --help > /dev/null
USER 65532:65532
ENTRYPOINT ["audit-sidecar"]
CMD ["--help"]
