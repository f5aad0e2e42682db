FROM rust:1.95-trixie AS build
WORKDIR /source
# `dist` is the faster binary that releases ship. It takes about three times as long to build.
ARG PROFILE=release
RUN if [ "$PROFILE" = dist ]; then \
      rustup component add llvm-tools && apt-get update && apt-get install --yes --no-install-recommends python3; \
    fi
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    if [ "$PROFILE" = dist ]; then \
      benches/pgo.py && cp target/*/dist/callsign /callsign; \
    else \
      cargo build --release --locked && cp target/release/callsign /callsign; \
    fi && mkdir /data

# The C library and the root certificates, without a shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /callsign /usr/local/bin/callsign
COPY --from=build --chown=65532:65532 /data /var/lib/callsign
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Every address, of IPv4 and IPv6.
ENV CALLSIGN_LISTEN=[::]:8650
# Not CALLSIGN_DNS_LISTEN, which would keep DNS on when anonymous reads are off.
ENV CALLSIGN_DNS_DEFAULT_LISTEN=[::]:8653
ENV CALLSIGN_DATA_DIR=/var/lib/callsign
ENV XDG_CACHE_HOME=/var/lib/callsign/cache
VOLUME /var/lib/callsign
EXPOSE 8650 8653/udp 8653/tcp
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["callsign", "ready"]
ENTRYPOINT ["callsign"]
CMD ["serve"]
