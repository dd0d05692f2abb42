#!/bin/sh
# Installs or upgrades motefix as a systemd service; with "remove", takes it away again.
# The site file, the calibration and the recordings are never touched.
# PYTHON names the interpreter; without it, find-python.sh finds or installs one.
# With DESTDIR set it works on that tree, and leaves the running system alone.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
root=${DESTDIR:-}
home=$root/opt/motefix
config=$root/etc/motefix
unit=$root/etc/systemd/system/motefix.service
rule=$root/etc/udev/rules.d/70-motefix.rules
user=$root/etc/sysusers.d/motefix.conf
link=$root/usr/local/bin/motefix
umask 022

live() { [ -n "$root" ] || "$@"; }

# The new environment is built beside the old, so that a failed upgrade leaves a working service.
install_program() {
    python=$("$here/find-python.sh" "$(cat "$here/../.python-version")" "$home/python" --service)
    mkdir -p "$home" "$(dirname "$link")"
    new=$(mktemp -d "$home/venv-XXXXXX")
    chmod 755 "$new"
    "$python" -m venv "$new" && "$new/bin/pip" install --quiet "$here/..[flash]" || { rm -rf "$new"; exit 1; }
    ln -sfn "$(basename "$new")" "$home/venv"
    ln -sfn "$home/venv/bin/motefix" "$link"
}

install_service() {
    install -D -m 644 "$here/motefix.sysusers" "$user"
    systemd-sysusers ${root:+"--root=$root"} "$user"
    install -D -m 644 "$here/motefix.service" "$unit"
    install -D -m 644 "$here/70-motefix.rules" "$rule"
    live udevadm control --reload
    live systemctl daemon-reload
    live systemctl enable motefix
    live systemctl try-restart motefix
    find "$home" -maxdepth 1 -name 'venv-*' ! -path "$new" -exec rm -rf {} +
}

install_example() {
    [ ! -e "$config/site.toml" ] || return 0
    mkdir -p "$config"
    [ -e "$config/anchors.csv" ] || cp "$here/anchors.csv" "$config/"
    cp "$here/site.toml" "$config/"
    echo "Edit $config/site.toml and anchors.csv, then: sudo systemctl start motefix"
}

[ -n "$root" ] || [ "$(id -u)" = 0 ] || { echo "Run this as root." >&2; exit 1; }
case ${1:-install} in
install)
    install_program
    install_service
    install_example
    ;;
remove)
    [ ! -e "$unit" ] || live systemctl disable --now motefix
    rm -rf "$home" "$unit" "$rule" "$user" "$link"
    live systemctl daemon-reload
    echo "Removed. $config, $root/var/lib/motefix and the user motefix are kept."
    ;;
*)
    echo "Usage: $0 [install|remove]" >&2
    exit 2
    ;;
esac
