# This file has not been built by the project: its CI has no Docker engine.
#
#   docker build --tag dspark .
#   docker run --gpus all dspark doctor
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04
WORKDIR /opt/dspark
COPY . .
RUN launch/setup.sh -DDSPARK_CUDA=ON -DDSPARK_ALL_GPUS=ON -DDSPARK_BUILD_TESTS=OFF && test -x build/venv/bin/dspark
ENV PATH=/opt/dspark/build/venv/bin:$PATH
ENTRYPOINT ["dspark"]
