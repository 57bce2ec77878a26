FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# The release workflow puts an unpacked archive in this stage's place, so that nothing is compiled twice.
FROM scratch AS files
COPY --from=build /source/target/release/inferscope /source/LICENSE /

# Not a static image: NVIDIA's library, which is loaded for this host's GPUs, needs glibc.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin inferscope \
    && install --directory --owner inferscope --group inferscope --mode 0700 /data
COPY --from=files /inferscope /usr/local/bin/
COPY --from=files /*LICENSE* /usr/share/doc/inferscope/

USER 10001:10001
ENV INFERSCOPE_DATA=/data INFERSCOPE_LISTEN=0.0.0.0:8790
# With a read-only root, SQLite has nowhere else for the temporary files of a large query.
ENV SQLITE_TMPDIR=/data
VOLUME /data
EXPOSE 8790
# To change the port, set INFERSCOPE_LISTEN rather than --listen, so that this check follows.
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s \
    CMD curl --fail --silent --show-error --noproxy '*' "http://127.0.0.1:${INFERSCOPE_LISTEN##*:}/healthz"
ENTRYPOINT ["inferscope"]
CMD ["serve"]
