# Any Debian image with CPython 3.11 or later, its headers and venv. Give a digest to make the build repeatable.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY .ci/requirements.txt .ci/build-requirements.txt ./
# The build tools get an environment of their own, so the image holds neither them nor their pip.
# mypyc reads the types of the sidecar's libraries, so those go into both.
RUN python3 -m venv /tools \
 && python3 -m venv --without-pip /opt/audit-sidecar \
 && /tools/bin/pip install --require-hashes -r build-requirements.txt -r requirements.txt \
 && /tools/bin/pip --python /opt/audit-sidecar install --require-hashes -r requirements.txt
COPY pyproject.toml hatch_build.py README.md ./
COPY sidecar sidecar
# The package links to this folder, for `overlay --with-collector`.
COPY kustomize/collector kustomize/collector
# `pip check` fails if the lock file has fallen behind pyproject.toml.
RUN HATCH_BUILD_HOOKS_ENABLE=1 /tools/bin/hatchling build -t wheel \
 && /tools/bin/pip --python /opt/audit-sidecar install --no-deps --no-index dist/*.whl \
 && /tools/bin/pip --python /opt/audit-sidecar check
# Two thirds of the libraries are never loaded: the generated Kubernetes API and its asyncio twin, the
# binding of zstd for PyPy, and Twisted's tests and its other protocols.
RUN cd /opt/audit-sidecar/lib/python3*/site-packages \
 && rm -r kubernetes/aio aiohttp zstandard/_cffi.* twisted/conch twisted/mail twisted/trial twisted/words \
 && find kubernetes/client/api kubernetes/client/models -type f ! -name '__init__.*' -delete \
 && find twisted zope -type d \( -name test -o -name tests \) -prune -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/audit-sidecar /opt/audit-sidecar
ENV PATH=/opt/audit-sidecar/bin:/usr/local/bin:/usr/bin:/bin
# Proves that the compiled program loads.
RUN audit-sidecar --version | grep compiled && audit-sidecar serve --help > /dev/null
# The base has no bytecode for the standard library, and a read-only root could not cache it later.
# Without it the sidecar starts more slowly, and takes more memory. This also proves that nothing
# was removed that it loads later.
RUN python -c 'import sidecar.backends.webhook.setup, sidecar.cli.collect, twisted.internet.reactor; \
import encodings.idna, urllib3.contrib.pyopenssl; \
from sidecar.kube.package import kubernetes_module as load; \
[load(name) for name in ("client.rest", "client.api_client", "config.incluster_config", "config.kube_config")]'
USER 65532:65532
ENTRYPOINT ["audit-sidecar"]
CMD ["--help"]
