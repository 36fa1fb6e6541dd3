#!/usr/bin/env bash
# Builds the Dockerfile's two base images on a Debian host, with no registry:
# gangway-base-runtime and gangway-base-builder. It needs root, debootstrap and cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" | sed -n 1p)

if ! docker image inspect gangway-base-runtime gangway-base-compiler >/dev/null 2>&1; then
    debootstrap --variant=minbase --include=gcc,libc6-dev "$suite" "$root" "$mirror" >/dev/null
    rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale,man}/*
    tar -C "$root" -c . | docker import - gangway-base-compiler
    chroot "$root" apt-get -qq purge --auto-remove --yes gcc libc6-dev >/dev/null 2>&1
    tar -C "$root" -c . | docker import - gangway-base-runtime
fi

# This host's toolchain and CA certificates, and the crates that the lock file names.
context=$root/builder
mkdir -p "$context/rust"
cp -a "$(rustc --print sysroot)"/{bin,lib} "$context/rust"
cp /etc/ssl/certs/ca-certificates.crt "$context"
cargo vendor --quiet --locked "$context/vendor" >/dev/null
printf '[source.crates-io]\nreplace-with = "vendored"\n[source.vendored]\ndirectory = "/vendor"\n' >"$context/config.toml"
cat >"$context/Dockerfile" <<'END'
FROM gangway-base-compiler
COPY rust /usr/local
COPY ca-certificates.crt /etc/ssl/certs/
COPY vendor /vendor
COPY config.toml /root/.cargo/
END
docker build --quiet --tag gangway-base-builder "$context"
