# What .ci/run and .ci/long share.
export CARGO_INCREMENTAL=0

step() { printf '\n== %s (at %ds)\n' "$1" "$SECONDS"; }

install_packages() {
    if ! dpkg -s "$@" >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-upgrade "$@" >/dev/null
    fi
}

# Clippy links nothing, so an empty file can stand in for a C library that takes a minute to build.
empty_library=$PWD/target/libnothing.so
lint() {
    mkdir -p target
    [ -e "$empty_library" ] || touch "$empty_library"
    JEMALLOC_OVERRIDE=$empty_library cargo clippy --locked --quiet "$@" -- -D warnings
}
