# IMAGE with a static QEMU in front of each of its programs. docker/host/emulate.sh gives the context.
ARG IMAGE
FROM ${IMAGE}
ARG IMAGE_USER
COPY . /qemu
USER 0:0
RUN ["/qemu/busybox", "sh", "/qemu/wrap-programs.sh"]
USER ${IMAGE_USER}
# A fork of a threaded program can inherit GLib's slice allocator locked, and QEMU then waits for ever.
ENV G_SLICE=always-malloc
# Ray ends a process that takes more than half a minute to start or to answer.
ENV RAY_agent_register_timeout_ms=600000 RAY_worker_register_timeout_seconds=600 \
    RAY_num_heartbeats_timeout=600 RAY_health_check_failure_threshold=100
