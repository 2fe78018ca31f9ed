# From the repository's root: docker build --file deploy/Dockerfile --tag headrace:0.1.0 .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev libcurl4-openssl-dev
WORKDIR /source
COPY . .
# RocksDB is compiled from source. The cache mounts spare later builds from that.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build \
    cargo install --locked --path cli --target-dir /build --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=10001 --group=10001 /var/lib/headrace
COPY --from=build /installed/bin/headrace /usr/local/bin/headrace
USER 10001:10001
WORKDIR /var/lib/headrace
EXPOSE 7400
ENTRYPOINT ["headrace"]
CMD ["serve"]
