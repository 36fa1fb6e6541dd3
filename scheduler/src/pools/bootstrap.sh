# It needs a POSIX shell with its usual tools, and to fetch the executor also curl and tar.

fail() {
    echo "gangway: $*" >&2
    exit 1
}

sha256_of() {
    sum=$(sha256sum <"$1" || shasum -a 256 <"$1" || openssl dgst -sha256 -r <"$1") 2>/dev/null ||
        fail "this host has no sha256sum, shasum or openssl to check the executor with"
    echo "${sum%% *}"
}

# The settings go in on stdin, since they can hold a token that no command line may.
download() {
    printf '%s\n' "$curl_settings" "url = \"$1\"" |
        curl --disable --config - --fail --silent --show-error --location --retry 3 --connect-timeout 20 --output "$2" ||
        fail "cannot download the executor from ${1%%\?*}"
}

is_cached() {
    [ -f "$cache/$sha256" ] && [ -x "$cache/$sha256" ] &&
        [ "$(sha256_of "$cache/$sha256")" = "$(cat "$cache/$sha256.sum" 2>/dev/null || echo none)" ]
}

# Sets $program to the executor of the archive at $uri. Whatever the archive is called, it is unpacked into a
# private folder, and cached under its SHA-256, beside a checksum of the executor itself.
fetch() {
    cache=${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/gangway/executors
    mkdir -p "$cache" 2>/dev/null && [ -w "$cache" ] || cache=$folder/gangway-programs
    mkdir -p "$cache"
    scratch=$(mktemp -d "$cache/fetch.XXXXXX") || fail "cannot write to $cache"
    if [ -n "$ca" ]; then
        printf '%s\n' "$ca" >"$scratch/ca.pem"
        curl_settings=$(printf '%s\ncacert = "%s"' "$curl_settings" "$scratch/ca.pem")
        download "$uri.sha256" "$scratch/sha256"
        read -r sha256 <"$scratch/sha256"
    fi
    if ! is_cached; then
        download "$uri" "$scratch/archive"
        found=$(sha256_of "$scratch/archive") || exit 1
        [ "$found" = "${sha256:=$found}" ] || fail "the SHA-256 of the executor's archive is $found, and not $sha256"
        mkdir "$scratch/unpacked"
        tar -x -o -f "$scratch/archive" -C "$scratch/unpacked" || fail "the executor's archive cannot be unpacked by tar"
        set -- "$scratch/unpacked"/*
        [ $# = 1 ] && [ -d "$1" ] && top=$1 || top=$scratch/unpacked
        program=$top/gangway-executor
        [ -f "$program" ] || program=$top/bin/gangway-executor
        [ -f "$program" ] || fail "the archive has no gangway-executor at its top or in bin, nor in its only folder"
        sha256_of "$program" >"$scratch/sum" && chmod 755 "$program" && cp "$program" "$scratch/program" &&
            mv "$scratch/program" "$cache/$sha256" && mv "$scratch/sum" "$cache/$sha256.sum" ||
            fail "cannot write to $cache"
    fi
    program=$cache/$sha256
    rm -rf "$scratch"
}

main() {
    scratch= temporary=
    trap 'rm -rf "$scratch" "$temporary"' EXIT
    if [ -n "$pooled" ]; then
        mkdir -p "${work_dir:=${TMPDIR:-/tmp}}"
        folder=$(mktemp -d "$work_dir/gangway-XXXXXX") || fail "cannot make a work folder in $work_dir"
        temporary=$folder
        set -- --pooled --work-dir "$folder" "$@"
    else
        folder=${XDG_STATE_HOME:-$HOME/.local/state}/gangway
        mkdir -p "$folder" || fail "cannot make $folder"
    fi
    if [ -z "$access_file" ]; then
        access_file=$folder/executor.access
        (umask 077 && printf '%s\n' "$access" >"$access_file") || fail "cannot write to $folder"
    fi
    command -v "$program" >/dev/null 2>&1 || fetch
    # Programs such as JAX would take these for their own job's. The executor needs the allocation's size.
    [ -z "$SLURM_JOB_ID" ] || unset $(env | sed -n '/^SLURM_CONF=/d; /^SLURM_MEM_PER_/d; /^SLURM_[CG]PUS_ON_NODE=/d
        s/^\(SLURM[A-Z0-9_]*\)=.*/\1/p')
    exec "$program" --access "$access_file" "$@"
}
