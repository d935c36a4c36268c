# shellcheck shell=sh
# What a fleet does on a host. Each call is this text and one more line, which names a function and quotes its arguments.
# A secret goes only to built-in commands and to standard input.
set -eu
umask 022
cd /
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH

binary=/usr/local/bin/keelson
drop_ins=/etc/keelson/config.yaml.d
config=$drop_ins/20-fleet.yaml
pointer=$drop_ins/21-fleet-join.yaml
token=/etc/keelson/fleet-token
notes=/etc/keelson/fleet.json
log=/var/log/keelson-fleet-start.log
run=/run/keelson-fleet
scratch=/var/lib/keelson-fleet

fail() { printf '%s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }
fact() { printf '%s\0%s\0' "$1" "$2"; }
content() { [ ! -f "$1" ] || cat "$1"; }
checksum() { sha256sum <"$1" | sed 's/ .*//'; }
systemd() { [ -d /run/systemd/system ]; }

first_file() {
	for file; do
		[ ! -x "$file" ] || { printf %s "$file" && break; }
	done
}
installed() { first_file "$binary" /usr/bin/keelson; }
# delivered waits, verified, until it is installed.
delivered() { first_file "${binary%/*}"/.keelson-fleet-*; }
keelson() { "$(first_file "$binary" /usr/bin/keelson /var/lib/keelson/bin/keelson)" "$@"; }
coming() { "$(first_file "$(delivered)" "$binary" /usr/bin/keelson)" "$@"; }

login() { fact connection "${SSH_CONNECTION:-}"; }

detect() {
	fact user "$(id -u)"
	fact kernel "$(uname -s)"
	fact machine "$(uname -m)"
	fact time "$(date +%s)"
	fact system "$(content /etc/os-release | sed -n 's/^PRETTY_NAME=//p')"
	fact missing "$(for program in flock timeout sha256sum stat mktemp setsid; do have $program || echo $program; done)"
}

# beating ends with standard input, or when that has been silent for 30 s.
beating() { while [ -n "$(timeout 30 sed 1q)" ]; do :; done; }

# lock ID OWNER prints its outcome in one line, and holds the lock for as long as the other side beats.
lock() {
	(umask 077 && mkdir -p $run)
	exec 9>>$run/lock 8>>$run/work
	flock -n 9 || { echo "held $(sed -n 2p $run/holder)" && return; }
	printf '%s\n%s\n' "$1" "$2" >$run/holder
	flock -n 8 || { echo "busy $(content $run/working)" && return; }
	exec 8>&-
	echo locked
	beating
	: >$run/holder
}

# locked ID FUNCTION... runs only for the lock's holder, and makes the next holder wait until it has ended.
locked() {
	exec 8>>$run/work
	flock -s 8
	[ "$(sed 1q $run/holder)" = "$1" ] || fail "the lock on this host has expired, and another run may have it"
	shift
	echo "$1, process $$" >$run/working
	(exec 8>&- && "$@")
}

# facts DATA-DIR TARGET...
facts() {
	data=$1
	shift
	fact hostname "$(uname -n)"
	fact id "$(content /etc/machine-id)"
	fact ipv4 "$(content /proc/net/fib_trie | sed -n '/|--/h; /host LOCAL/{g;s/.* //p;}')"
	fact ipv6 "$(content /proc/net/if_inet6 | sed 's/ .*//')"
	fact record "$(content "$data/node.json")"
	fact copy "$(content /etc/kubernetes/keelson.json)"
	fact ca "$(content /etc/kubernetes/pki/ca.crt)"
	fact notes "$(content $notes)"
	fact config "$(content $config)"
	fact pointer "$(content $pointer)"
	fact hosts "$(content /etc/hosts)"
	fact delivered "$(delivered | sed 's/.*-//')"
	if current=$(first_file "$data/bin/keelson" "$(installed)") && [ -n "$current" ]; then
		fact file "$current"
		fact version "$("$current" version -o json || :)"
		fact status "$("$current" status -o json || :)"
	fi
	for target; do
		[ ! -f "$target" ] || fact "$target" "$(checksum "$target") $(stat -L -c '%a %U %G %u %g' "$target")"
	done
}

# missing PROGRAM=PACKAGE|PACKAGE... prints the packages that are to be installed.
missing() {
	for wanted; do
		case $wanted in
		*=*) have "${wanted%=*}" ;;
		*) dpkg-query -W -f '${Status}' "$wanted" | grep -q 'ok installed' || rpm -q --whatprovides "$wanted" || apk info -e "$wanted" ;;
		esac >/dev/null 2>&1 || echo "${wanted#*=}"
	done
}

packages() {
	exec </dev/null >&2
	if have apt-get; then
		apt-get update
		DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
	elif have dnf; then
		dnf install -y "$@"
	elif have zypper; then
		zypper --non-interactive install "$@"
	elif have apk; then
		apk add "$@"
	else
		fail "this host has none of apt-get, dnf, zypper and apk; install these yourself: $*"
	fi
}

# hook COMMAND stops at the first command that fails.
hook() { (set +u && eval "$1") </dev/null >&2; }

# receive PATH MODE OWNER SHA256 COMMAND... replaces a file whole, with the command's output.
receive() {
	path=$1 mode=$2 owner=$3 sum=$4
	shift 4
	[ ! -d "$path" ] || fail "$path is a directory; name a file, or move it away"
	mkdir -p "${path%/*}/"
	partial=$(mktemp "${path%/*}/.keelson-partial.XXXXXX")
	trap 'rm -f "$partial"' EXIT
	"$@" >"$partial"
	found=$(checksum "$partial")
	[ "$found" = "$sum" ] || fail "what arrived for $path has the checksum $found, not $sum"
	chown "$owner" "$partial"
	chmod "$mode" "$partial"
	sync "$partial"
	mv -f "$partial" "$path"
	sync "${path%/*}/"
	[ ! -e /sys/fs/selinux/enforce ] || ! have restorecon || restorecon "$path"
}
put() { receive "$@" cat; }

# A container's /etc/hosts is a mount, which cannot be replaced.
put_hosts() {
	if grep -q ' /etc/hosts ' /proc/mounts; then
		put $run/hosts 644 0 "$1"
		cat $run/hosts >/etc/hosts
	else
		put /etc/hosts 644 0 "$1"
	fi
}
put_notes() { put $notes 600 0 "$1"; }
put_config() { put $config 600 0 "$1"; }
put_token() { put $token 600 0 "$1"; }
put_pointer() {
	put $pointer 644 0 "$1"
	grep -q tokenFile $pointer || rm -f $token
}

# download URL gives curl its address on standard input, since that may hold a password.
download() {
	case $1 in http://*) protocols=http,https ;; *) protocols=https ;; esac
	printf 'url = "%s"\n' "$1" | curl -fsSLg --proto "=$protocols" --retry 3 --connect-timeout 20 --speed-limit 1 --speed-time 60 -K -
}

# deliver SHA256 [URL] takes the file from standard input if there is no URL.
deliver() {
	discard
	if [ $# = 1 ]; then
		put "${binary%/*}/.keelson-fleet-$1" 755 0 "$1"
	else
		receive "${binary%/*}/.keelson-fleet-$1" 755 0 "$1" download "$2"
	fi
}
discard() { rm -f "${binary%/*}"/.keelson-fleet-* "${binary%/*}"/.keelson-partial.*; }
install_delivered() { [ -z "$(delivered)" ] || mv -f "$(delivered)" "$binary"; }

# trial PROGRAM ROLE SERVER checks the host with the config on standard input, beside the files that others have written.
trial() {
	(umask 077 && mkdir -p $run)
	dir=$(mktemp -d $run/trial.XXXXXX)
	trap 'rm -rf "$dir"' EXIT
	mkdir "$dir/config.yaml.d"
	content /etc/keelson/config.yaml >"$dir/config.yaml"
	[ ! -d $drop_ins ] || cp -RL $drop_ins/. "$dir/config.yaml.d"
	cat >"$dir/config.yaml.d/${config##*/}"
	rm -f "$dir/config.yaml.d/${pointer##*/}"
	code=0
	"$1" check --config "$dir/config.yaml" --role "$2" ${3:+--server "$3"} -o json 2>"$dir/said" || code=$?
	sed "s|$dir|/etc/keelson|g" "$dir/said" >&2
	return $code
}

answer_ports() { beating | coming __ports answer "$@"; }

# A process that has exited lingers as a zombie where nothing collects orphans.
alive() {
	case $(sed -n 's/^State:[[:space:]]*//p' "/proc/${1:-0}/status" 2>/dev/null) in '' | [ZX]*) return 1 ;; esac
}
# Only the supervisor's "pid" is indented by two spaces.
supervisor() { keelson status -o json | sed -n 's/^  "pid": *\([1-9][0-9]*\),\{0,1\}$/\1/p'; }
# started prints the supervisor that was started from here, which may not answer yet.
started() {
	if pid=$(content $run/started) && alive "$pid" && grep -q keelson "/proc/$pid/cmdline"; then echo "$pid"; fi
}

end_supervisor() {
	! systemd || ! systemctl -q is-enabled keelson 2>/dev/null || systemctl stop keelson
	for pid in $(started) $([ -z "$(installed)" ] || supervisor); do
		kill -TERM "$pid" 2>/dev/null || continue
		tries=600
		while alive "$pid"; do
			[ $((tries -= 1)) -gt 0 ] || fail "the supervisor, process $pid, does not end; kill it"
			sleep 0.1
		done
	done
}

# start ROLE
start() {
	if systemd; then
		keelson __service install --role "$1" --no-start >&2
		systemctl reset-failed keelson 2>/dev/null || : # it need not have failed
		systemctl start --no-block keelson
	elif [ -z "$(started)" ]; then
		[ ! -e /sys/fs/selinux/enforce ] || keelson __selinux install >&2
		(umask 077 && : >$log)
		setsid "$(first_file "$(installed)" /var/lib/keelson/bin/keelson)" "$1" </dev/null >>$log 2>&1 &
		echo $! >$run/started
	fi
}
start_again() {
	end_supervisor
	start "$1"
}

# clear_for_start leaves a host that is no member with the right file, and no supervisor.
clear_for_start() {
	end_supervisor
	install_delivered
}
forget_cluster() { rm -f $pointer $token $drop_ins/10-install.yaml; }

# health SECONDS waits that long for a healthy node. If no supervisor is on its way, it also gives that one's last words.
health() {
	fact status "$(keelson status --wait --timeout "$1s" -o json || :)"
	if ! systemd; then
		[ -n "$(started)" ] || fact ended "$(content $log | tail -n 20)"
	elif ! systemctl is-active keelson | grep -q '^activ'; then
		fact ended "$(journalctl --identifier keelson --lines 20 --output cat --no-pager)"
	fi
}

reload() {
	pid=$(supervisor)
	[ -n "$pid" ] || fail "the supervisor is not running"
	kill -HUP "$pid"
}

reload_units() { ! systemd || systemctl daemon-reload; }

# upgrade DATA-DIR BUILD DIRECTION TIMEOUT. A node keeps one earlier build, and goes back to no other.
upgrade() {
	file=$(delivered)
	if [ -z "$file" ]; then
		return
	elif [ "$3" = back ] && [ -d "$1/versions/$2" ]; then
		keelson rollback --yes --timeout "$4" >&2
	else
		keelson upgrade "$file" --sha256 "${file##*-}" --yes --timeout "$4" >&2
	fi
	# A package's file stays its own, and hands over to the build that runs.
	[ ! -f $binary ] || mv -f "$file" $binary 2>/dev/null || :
	discard
}

enter_scratch() {
	trap 'rm -rf $scratch' EXIT
	rm -rf $scratch
	mkdir -m 700 $scratch
}

save_snapshot() {
	enter_scratch
	keelson snapshot save --file $scratch/snapshot >&2
	cat $scratch/snapshot
}

# restore KEY reads the snapshot from standard input.
restore() {
	enter_scratch
	printf '%s\n' "$1" >$scratch/key
	cat >$scratch/snapshot
	keelson snapshot restore $scratch/snapshot --recovery-key-file $scratch/key --yes >&2
}

archive() {
	dir=$(mktemp -d)
	trap 'rm -rf "$dir"' EXIT
	keelson diagnose --archive "$dir/archive.tar.gz" >&2 || : # it says whether it has found a fault
	cat "$dir/archive.tar.gz"
}

uninstall() {
	[ -z "$(installed)" ] || keelson uninstall --yes "$@" >&2
	rm -rf $config $pointer $token $log $scratch
	discard
}

forget() {
	rm -f $notes
	rmdir $drop_ins /etc/keelson 2>/dev/null || : # what others have put there stays
}
