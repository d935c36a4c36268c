#!/sbin/openrc-run
# Installed by Keelson, which replaces it. Settings belong in /etc/keelson.
# shellcheck shell=sh disable=SC2034 # OpenRC reads these variables

description="Keelson node"
# The first directory has the build that last worked. That one tries a newly installed binary, and outlasts a broken one.
PATH=/etc/kubernetes/keelson-bin:/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
role=server
! grep -qs '^ROLE="\{0,1\}agent' /etc/keelson/role || role=agent

supervisor=supervise-daemon
command=/usr/bin/env
command_args="_KEELSON_UNIT=1 PATH=${PATH%%:/bin:*}:/bin keelson $role"
respawn_delay=5
respawn_max=0
retry=TERM/30/KILL/5
error_log=/var/log/keelson-$role.log
# The node outlives its supervisor, and the next one adopts it.
rc_cgroup_cleanup=NO
extra_started_commands=reload

depend() {
	want cgroups
	after net firewall localmount netmount
}

start_pre() {
	checkpath --quiet --file --mode 0600 "$error_log"
	[ -f /etc/keelson/environment ] || return 0
	# The file is in systemd's format, so it is read and not run.
	while IFS='=' read -r name value || [ -n "$name" ]; do
		case $name in '' | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
		case $value in \"*\") value=$(printf '%s\n' "$value" | sed 's/^"//; s/"$//; s/\\\([\\"$`]\)/\1/g') ;; \'*\') value=${value#?} value=${value%?} ;; esac
		export "$name=$value"
	done </etc/keelson/environment
}

stop_post() {
	[ "$RC_CMD" = restart ] || keelson __stopped
}

reload() {
	keelson reload
}
