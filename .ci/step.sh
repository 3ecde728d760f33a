# shellcheck shell=bash
# Runs a command under a heading, which has the seconds since the script began.
step() {
    printf '\n== %d s: %s\n' "$SECONDS" "$*"
    "$@"
}
