# An image that runs a node. See docs/install/server.md.
FROM docker.io/library/golang:1.26-bookworm AS source
ARG VERSION=v0.1.0-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/go-build --mount=type=cache,target=/go/pkg/mod make build VERSION="$VERSION"

# With --build-context built=bin, the file that `make build` has made is taken instead.
FROM scratch AS built
COPY --from=source /src/bin/keelson /

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates kmod mount netbase nftables tini && rm -rf /var/lib/apt/lists/*
COPY --from=built /keelson /usr/local/bin/keelson
COPY packaging/image/entrypoint.sh /usr/local/bin/keelson-entrypoint
VOLUME ["/var/lib/keelson", "/var/lib/kubelet", "/var/log"]
EXPOSE 6443 9345
# tini collects the shims, which leave their parent.
ENTRYPOINT ["tini", "--", "keelson-entrypoint"]
CMD ["server"]
