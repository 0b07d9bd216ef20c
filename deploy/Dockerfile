# groundtrace with Blender 5.2, for a CPU or an NVIDIA GPU. This file has been linted, but not built or run.
#
#   docker build --file deploy/Dockerfile --tag groundtrace .
#   docker run --rm --gpus all --user "$(id -u):$(id -g)" --volume "$PWD:/data" groundtrace doctor
#
# Hooks and --native need BlenderProc: build with --build-arg PYTHON=3.11.
ARG PYTHON=3.13
# Blender has no wheel for Linux on ARM.
FROM --platform=linux/amd64 python:${PYTHON}-slim-bookworm

COPY scripts/system-libraries.sh /opt/groundtrace/scripts/
RUN sh /opt/groundtrace/scripts/system-libraries.sh && rm -rf /var/lib/apt/lists/*

# NVIDIA's Container Toolkit mounts the driver. `graphics` adds EGL and OptiX to it, and this file lets EGL find it.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
RUN echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}' \
    > /usr/share/glvnd/egl_vendor.d/10_nvidia.json

COPY . /opt/groundtrace
RUN pip install --no-cache-dir --constraint /opt/groundtrace/requirements.lock "/opt/groundtrace[generate,video,cluster]"

# Any user can write the caches here.
ENV HOME=/tmp
USER 1000:1000
WORKDIR /data
HEALTHCHECK NONE
ENTRYPOINT ["groundtrace"]
CMD ["--help"]
