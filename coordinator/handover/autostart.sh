#!/bin/sh
# With `add`, has this machine run boot.sh, which lies beside this file, whenever it starts.
# `remove` undoes that. It prints how, or nothing if the machine offers no way.
cd "$(dirname "$0")" || exit
name=dtrain-supervisor-$(basename "$(dirname "$PWD")")

# A table that cannot be read must not be written over.
read_crontab() {
    table=$(LC_ALL=C crontab -l 2>crontab-error) || grep -qiE 'no crontab|no such file' crontab-error
}

write_crontab() {
    { [ -z "$table" ] || printf '%s\n' "$table" | grep -vF "# $name"; printf '%s' "$1"; } | crontab -
}

if [ "$(id -u)" -eq 0 ]; then
    scope=--system units=/etc/systemd/system target=multi-user.target
else
    scope=--user units=$HOME/.config/systemd/user target=default.target
fi

add_unit() {
    [ -d /run/systemd/system ] || return
    # Without lingering, a user's units start only when the user logs in.
    if [ $scope = --user ] && ! loginctl show-user "$(id -u)" | grep -q Linger=yes; then
        loginctl enable-linger && touch made-linger || return
    fi
    mkdir -p "$units" && printf '%s\n' '[Service]' 'Type=oneshot' 'RemainAfterExit=yes' \
        'KillMode=process' "ExecStart=/bin/sh \"%h/$1\"" '[Install]' "WantedBy=$target" \
        >"$units/$name.service" && systemctl $scope enable "$name"
}

boot=${PWD#"$(cd && pwd -P)"/}/boot.sh
boot=${boot#"$HOME"/}
if [ "$1" = remove ]; then
    if command -v crontab >/dev/null && read_crontab && printf '%s' "$table" | grep -qF "# $name"; then
        write_crontab ''
    fi
    if [ -e "$units/$name.service" ]; then
        systemctl $scope disable "$name"
        rm -f "$units/$name.service"
    fi
    [ ! -e made-linger ] || loginctl disable-linger
    rm -f made-linger
elif grep -qsxE 'crond?' /proc/[0-9]*/comm && read_crontab &&
    write_crontab "@reboot sh \"\$HOME/$boot\" # $name
"; then
    echo cron
elif add_unit "$boot" >&2; then
    echo systemd
fi
