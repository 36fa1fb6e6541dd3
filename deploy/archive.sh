#!/usr/bin/env bash
# Packs the three programs into a release archive, which a pool's `executor_uri` can also name, and prints its path.
#
#   deploy/archive.sh [FOLDER]
#
# GANGWAY_BINARIES names a folder of programs to pack instead of building them. They need a glibc at least as new as
# that of the machine which built them.
set -euo pipefail
root=$(dirname "$(realpath "$0")")/..
into=$(realpath "${1:-$root/target}")
[ -n "${GANGWAY_BINARIES:-}" ] || cargo build --release --locked --manifest-path "$root/Cargo.toml"
binaries=${GANGWAY_BINARIES:-$root/target/release}

name=$("$binaries/gangway" --version | tr ' ' -)-$(uname -m)-linux
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -D --strip -t "$scratch/$name/bin" "$binaries"/gangway{,-scheduler,-executor}
cp -r "$root"/{LICENSE,README.md,deploy/systemd} "$scratch/$name"
mkdir -p "$into"
tar -c -z -f "$into/$name.tar.gz" --owner=0 --group=0 -C "$scratch" "$name"
(cd "$into" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$into/$name.tar.gz"
