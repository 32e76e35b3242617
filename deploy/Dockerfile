# Warren's image: one static program, run as a user without privileges. The context is the repository's root.
#
#     docker build -f deploy/Dockerfile -t warren .
#     make static && docker build -f deploy/Dockerfile -t warren --build-arg BINARY=host .
#
# The second way pulls no image: it takes a program that was built on this machine. Both need BuildKit.
ARG BINARY=source

FROM rust:1.95-bookworm AS source
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    make static && mv deploy/warren /warren

FROM scratch AS host
COPY deploy/warren /warren

FROM ${BINARY} AS binary
# The last stage has no mkdir, and a new volume takes its owner from the directory that it covers.
WORKDIR /empty

FROM scratch
COPY --from=binary /warren /usr/bin/warren
COPY --from=binary --chown=5672:5672 /empty /var/lib/warren
COPY --from=binary --chown=5672:5672 /empty /run/warren
COPY --from=binary --chown=5672:5672 /empty /var/lib/warren-secrets
USER 5672:5672
ENV PATH=/usr/bin \
    WARREN_DATA_DIR=/var/lib/warren/data \
    WARREN_AMQP=0.0.0.0:5672 \
    WARREN_HTTP=0.0.0.0:15672 \
    WARREN_CLUSTER=0.0.0.0:25672
VOLUME /var/lib/warren
EXPOSE 5672 15672 25672
HEALTHCHECK --interval=5s --timeout=3s --start-period=1m CMD ["warren", "health"]
ENTRYPOINT ["warren"]
CMD ["serve"]
