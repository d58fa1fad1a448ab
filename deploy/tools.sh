# Sourced by check.sh and test.sh. What is missing is installed in the user's cache, never on the system.
cache=${XDG_CACHE_HOME:-$HOME/.cache}

# conda_install DIRECTORY PACKAGE...
conda_install() {
    prefix=$1
    shift
    if ! command -v micromamba >/dev/null; then
        echo "Install micromamba, or put the programs of these conda-forge packages in $prefix/bin: $*" >&2
        exit 1
    fi
    echo "Installing $* in $prefix" >&2
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
}

# need PROGRAM PACKAGE
need() {
    PATH=$PATH:$cache/berth-$1/bin
    command -v "$1" >/dev/null || conda_install "$cache/berth-$1" "$2"
}

# Debian's package is unpacked, because installing it would start a Prometheus server.
need_promtool() {
    PATH=$PATH:$cache/berth-promtool/usr/bin
    command -v promtool >/dev/null && return
    mkdir -p "$cache/berth-promtool"
    (
        cd "$cache/berth-promtool" || exit
        download() { apt-get download promtool || apt-get download prometheus; }
        { download || { apt-get update && download; }; } >/dev/null 2>&1 || exit
        dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool && rm ./*.deb
    ) || {
        echo "Put Prometheus's promtool on PATH." >&2
        exit 1
    }
}
