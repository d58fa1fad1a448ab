# From the repository's root: docker build -f deploy/Dockerfile -t berth:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# The image has no Postgres, so `berth serve` needs a database URL.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/berth /usr/local/bin/berth
# By number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 7420 7421
ENTRYPOINT ["berth"]
CMD ["--help"]
