# IMAGE with a static QEMU in front of each of its programs. docker/host/emulate.sh gives the context.
ARG IMAGE
FROM ${IMAGE}
ARG IMAGE_USER
COPY . /qemu
USER 0:0
RUN ["/qemu/busybox", "sh", "/qemu/wrap-programs.sh"]
USER ${IMAGE_USER}
# gRPC stops and restarts its threads around each fork. Under QEMU 7.2 the child can then inherit one of the
# emulator's own locks held, and waits for ever. Ray forks only to start other programs.
ENV GRPC_ENABLE_FORK_SUPPORT=0
# Ray ends a process that takes more than half a minute to start or to answer.
ENV RAY_agent_register_timeout_ms=600000 RAY_worker_register_timeout_seconds=600 \
    RAY_num_heartbeats_timeout=600 RAY_health_check_failure_threshold=100
