# One image for the API, MLflow, the Ray head and the workers.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

# A stage of its own, so that only a change to the list of dependencies installs them again.
FROM ${PYTHON_IMAGE} AS dependencies
COPY pyproject.toml /
RUN python -c "import tomllib; \
print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    >/dependencies.txt

FROM ${PYTHON_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
# A new volume takes its owner from the folder that it is mounted on.
RUN python -m venv /opt/venv \
    && useradd --create-home --uid 1000 depthsweep \
    && install -d -o depthsweep -g depthsweep /state /storage /artifacts /secrets /ray \
       /cache /cache/environments

COPY requirements.txt /opt/
COPY --from=dependencies /dependencies.txt /opt/
# Left empty, torch is the CUDA build, which brings its own CUDA libraries.
ARG TORCH_INDEX=
# That build can call Triton, even in eager mode, and Triton calls a C compiler.
# A project's requirements may name a git repository.
RUN case "$TORCH_INDEX" in */cpu) compiler= ;; *) compiler="gcc libc6-dev" ;; esac \
    && apt-get update \
    && apt-get install --yes --no-install-recommends git $compiler \
    && rm -r /var/lib/apt/lists
RUN if [ -n "$TORCH_INDEX" ]; then \
      pip install --constraint /opt/requirements.txt --no-deps --index-url "$TORCH_INDEX" torch; \
    fi \
    && pip install --constraint /opt/requirements.txt --requirement /opt/dependencies.txt

COPY . /opt/source
RUN pip install --no-deps /opt/source \
    && install /opt/source/docker/bin/* /usr/local/bin \
    && rm -r /opt/source

USER 1000:1000
WORKDIR /state
ENV DEPTHSWEEP_HOME=/state DEPTHSWEEP_CACHE_DIR=/cache
CMD ["depthsweep", "--help"]
