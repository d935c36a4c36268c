# shellcheck shell=sh
# Makes this machine a node. The lines after these functions call them.
set -eu
umask 022
cd /
exec </dev/null
export PATH="/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH" HOME="${HOME:-/root}"
log=/var/log/keelson-bootstrap.log
supervisor=

fail() { printf 'keelson bootstrap: %s\n' "$*" >&2; exit 1; }

# run FIELD SCRIPT. The script is in no process's arguments, and its shell knows nothing of these functions.
# shellcheck disable=SC2016 # that shell expands it
run() { printf %s "$2" | sh -ec 'eval "$(cat)"' || fail "$1 exited with $?"; }

# address FIELD SCRIPT gives the config's key that the field is named after the value that the script prints.
address() {
	value=$(run "$1" "$2")
	case $value in '' | *[!0-9A-Fa-f.:,]*) fail "$1 has printed \"$value\", which is not an address" ;; esac
	printf 'spec:\n  %s: "%s"\n' "${1#*.}" "$value" >"/etc/keelson/config.yaml.d/22-cluster-api-${1#*.}.yaml"
}

fetch() { curl -fsSLg --netrc-optional --proto "=$protocols" --retry 10 --retry-connrefused --connect-timeout 20 --speed-limit 1 --speed-time 60 "$@"; }

# download URL SHA256 for amd64, and the same for arm64.
download() {
	case $(uname -m) in
	x86_64) ;;
	aarch64) shift 2 ;;
	*) fail "Keelson has no build for $(uname -m)" ;;
	esac
	case $1 in http://*) protocols=http,https ;; *) protocols=https ;; esac
	[ -n "$2" ] || [ $protocols = https ] || fail "$1 is plain HTTP; set download.sha256 for this machine's architecture"
	partial=/usr/local/bin/.keelson-partial
	mkdir -p /usr/local/bin 2>/dev/null && [ -w /usr/local/bin ] || partial=/opt/bin/.keelson-partial
	mkdir -p ${partial%/*}
	want=${2:-$(fetch "$1.sha256" | sed 's/[^0-9a-fA-F].*//; y/ABCDEF/abcdef/; 1q')}
	[ -n "$want" ] || fail "there is no checksum at $1.sha256; put it there, or set download.sha256"
	fetch -o $partial "$1" || fail "cannot download $1; check download.url"
	found=$(sha256sum <$partial)
	[ "${found%% *}" = "$want" ] || fail "$1 has the checksum ${found%% *}, not $want"
	chmod 755 $partial
	sync $partial
	mv -f $partial ${partial%/*}/keelson
}

# expect KEY VERSION checks a line of `keelson version -o json`.
expect() {
	command -v keelson >/dev/null || fail "this machine has no keelson; set download or installCommands, or use an image that has it"
	found=$(keelson version -o json | sed -n "s/^ *\"$1\": *\"\(.*\)\",*\$/\1/p")
	[ "$found" = "$2" ] || fail "this machine's keelson has the $1 $found, and $2 is asked for; correct that, or give it another file"
}

# join URL... takes the first server that answers, since some may have gone while the machine was made.
join() {
	for server in "$@" "$1"; do
		! curl -fsgk --noproxy '*' --max-time 5 -o /dev/null "$server/install.sh" 2>/dev/null || break
	done
	printf 'apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  server: "%s"\n' "$server" >/etc/keelson/config.yaml.d/21-cluster-api-server.yaml
}

# start ROLE
start() {
	sync
	_KEELSON_ENGINE_COMMANDS=1 keelson config validate --role "$1" || fail "the node's config is wrong"
	if [ -d /run/systemd/system ]; then
		keelson __service install --role "$1" --no-start
		systemctl start --no-block keelson
	elif [ -e /run/openrc/softlevel ]; then
		keelson __service install --role "$1" --no-start
		rc-service keelson start
	else
		[ ! -e /sys/fs/selinux/enforce ] || keelson __selinux install
		(umask 077 && : >$log)
		setsid keelson "$1" >>$log 2>&1 &
		supervisor=$!
	fi
}

# A node is not awaited beyond this, since its network or its cloud's controller may come only when the machine has succeeded.
await_registration() {
	tries=450
	until keelson status -o json 2>/dev/null | tr -d ' \n' | grep -q '"name":"registration","state":"done"'; do
		[ -z "$supervisor" ] || grep -qs '^State:.[^ZX]' "/proc/$supervisor/status" || fail "keelson has exited: $(tail -n 20 $log)"
		[ $((tries -= 1)) -gt 0 ] || fail "the node has not registered, and keeps trying: $(keelson status 2>&1)"
		sleep 2
	done
}

# succeed FILE... deletes what was needed only to get in.
succeed() {
	rm -f "$@"
	mkdir -p /run/cluster-api
	echo success >/run/cluster-api/bootstrap-success.complete
}
