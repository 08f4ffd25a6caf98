# From the root of a checkout: docker build -f cluster/Dockerfile -t scalehsic:0.1.0 .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /src/
COPY scalehsic /src/scalehsic
COPY cluster /src/cluster
COPY workflows/quickstart.yaml /src/workflows/
RUN pip install --no-cache-dir "/src[all]" && rm -r /src && useradd --create-home --uid 1000 scalehsic
ENV NUMBA_CACHE_DIR=/home/scalehsic/numba OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 1000
WORKDIR /home/scalehsic
# A node with another kind of processor than the builder's compiles its own loops.
RUN scalehsic compile
ENTRYPOINT ["scalehsic"]
