#!/bin/sh
# Runs a command in a small Debian 13 system that has Blender 4.3 and Xvfb, for `make test-gui`.
# The system is built on first use (1.8 GB). Only the temporary folder is shared with it. Needs root.
#
#     sh scripts/blender-root.sh blender --version
set -eu
root=${GROUNDTRACE_BLENDER_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/groundtrace/blender-root}

if [ "$(id -u)" != 0 ]; then
    echo "A Debian system can only be entered as root. To use a Blender of your own, see CONTRIBUTING.md." >&2
    exit 2
fi

if [ ! -e "$root/.ready" ]; then
    command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -y -qq debootstrap; }
    mkdir -p "$root"
    [ -e "$root/.base" ] || { unshare -m debootstrap --variant=minbase trixie "$root" && touch "$root/.base"; }
    DEBIAN_FRONTEND=noninteractive unshare -m sh -ec '
        mount -t proc proc "$0/proc"
        chroot "$0" apt-get install -y -qq --no-install-recommends blender python3-numpy xvfb xdotool \
            libgl1-mesa-dri libglx-mesa0 libegl1 libegl-mesa0' "$root"
    touch "$root/.ready"
fi >&2

# The mounts belong to this command alone and go when it ends. Every step is an exec, so it keeps this process id.
exec unshare -m sh -ec '
    mount -t proc proc "$0/proc"
    mount -t tmpfs tmpfs "$0/dev/shm"
    for shared in /tmp "${TMPDIR:-/tmp}"; do
        mkdir -p "$0$shared"
        mount --bind "$shared" "$0$shared"
    done
    exec chroot "$0" "$@"' "$root" "$@"
