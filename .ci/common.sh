# What .ci/run and .ci/long share.
export CARGO_INCREMENTAL=0

step() { printf '\n== %s (at %ds)\n' "$1" "$SECONDS"; }

install_packages() {
    if ! dpkg -s "$@" >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-upgrade "$@" >/dev/null
    fi
}
