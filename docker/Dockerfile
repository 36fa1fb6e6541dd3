# The builder needs cargo, a C compiler and CA certificates. The runtime needs bash, and a glibc at least as new.
ARG BUILDER_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS build
# 0 builds much sooner, for tests.
ARG CARGO_PROFILE_RELEASE_OPT_LEVEL=3
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo install --locked --path . --root /out && rm -rf target

FROM ${RUNTIME_IMAGE}
# A slim base has no CA certificates. One that has its own keeps them.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /usr/share/gangway/
RUN [ -s /etc/ssl/certs/ca-certificates.crt ] || install -D -m 644 -t /etc/ssl/certs /usr/share/gangway/ca-certificates.crt
# New volumes take their owner from these folders.
RUN useradd --uid 10001 --create-home gangway \
    && install -d -o gangway -m 700 /state /access \
    && install -d -o gangway /work
COPY --from=build /out/bin /usr/local/bin
COPY examples /usr/share/gangway/examples
USER 10001
WORKDIR /work
EXPOSE 7480
CMD ["gangway", "up", "--state-dir", "/state", "--listen", "0.0.0.0:7480"]
