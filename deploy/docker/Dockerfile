# Build from the top of the repository, with --target cpu (the default), cuda or ascend.
ARG DEBIAN_IMAGE=docker.io/library/debian:12-slim
# Only its program is used, to fetch GCC 16 and CMake 4.4, which Debian 12 lacks.
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2
# Only its /usr/local/cuda is used, and only to compile.
ARG CUDA_IMAGE=docker.io/nvidia/cuda:13.0.0-devel-ubuntu22.04
# One image serves one family of chips.
ARG CANN_IMAGE=quay.io/ascend/cann:9.0.0-910b-ubuntu22.04-py3.11

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${DEBIAN_IMAGE} AS build
COPY --from=micromamba /bin/micromamba /usr/bin/
WORKDIR /source
COPY dev .
RUN ./dev prepare
COPY . .
RUN ./dev package -DQUANTD_CUDA=OFF

FROM ${CUDA_IMAGE} AS cuda-toolkit

FROM build AS build-cuda
RUN --mount=from=cuda-toolkit,source=/usr/local,target=/usr/local \
    PATH=/usr/local/cuda/bin:$PATH ./dev package -DQUANTD_CUDA=ON

FROM build AS build-ascend
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends patchelf && \
    PATH=$HOME/.cache/quantd/tools:$PATH cmake --install build --component programs --strip --prefix /opt/quantd && \
    deploy/docker/bundle.sh /opt/quantd

# No image has an entry point of its own, because CANN's sets up its libraries. Each refuses to
# start until it is given TLS and authentication, or QUANTD_INSECURE=true.
FROM ${CANN_IMAGE} AS ascend
COPY --from=build-ascend /opt/quantd /opt/quantd
ENV PATH=/opt/quantd/bin:$PATH QUANTD_DEVICES=ascend,cpu \
    QUANTD_LISTEN=0.0.0.0:50051 QUANTD_HEALTH_LISTEN=127.0.0.1:50052 HOME=/tmp
# Fails on an image whose glibc is too old.
RUN quantd --version && quantctl --version
USER 10001:10001
EXPOSE 50051
HEALTHCHECK --interval=10s --start-period=5m CMD ["quantctl", "health", "--server", "127.0.0.1:50052"]
CMD ["quantd"]

FROM ${DEBIAN_IMAGE} AS runtime
ENV QUANTD_LISTEN=0.0.0.0:50051 QUANTD_HEALTH_LISTEN=127.0.0.1:50052 HOME=/tmp
EXPOSE 50051
HEALTHCHECK --interval=10s --start-period=5m CMD ["quantctl", "health", "--server", "127.0.0.1:50052"]
CMD ["quantd"]

# CUDA's runtime is linked in, and NVIDIA's container toolkit brings the driver.
FROM runtime AS cuda
RUN --mount=from=build-cuda,source=/source/build/packages,target=/mnt \
    apt-get update -qq && apt-get install -y -qq --no-install-recommends /mnt/quantd_*.deb && \
    rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute QUANTD_DEVICES=cuda,cpu
USER 10001:10001

FROM runtime AS cpu
RUN --mount=from=build,source=/source/build/packages,target=/mnt \
    apt-get update -qq && apt-get install -y -qq --no-install-recommends /mnt/quantd_*.deb && \
    rm -rf /var/lib/apt/lists/*
USER 10001:10001
