# shellcheck shell=sh
# What a fleet does on a host. Each call is this text, files.sh, and one more line, which names a function and quotes its arguments.
# A secret goes only to built-in commands and to standard input.
set -eu
umask 022
cd /
PATH=/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
export _KEELSON_ENGINE_COMMANDS=1 # a distribution may have replaced the commands that run here

binary=/usr/local/bin/keelson
# On a host whose /usr is read-only, as on Flatcar, programs go to /opt/bin.
if [ -e /opt/bin/keelson ] || { [ -d /usr/local/bin ] && [ ! -w /usr/local/bin ] && [ "$(id -u)" = 0 ]; }; then binary=/opt/bin/keelson; fi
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
openrc() { ! systemd && [ -e /run/openrc/softlevel ]; }

first_file() {
	for file; do
		[ ! -x "$file" ] || { printf %s "$file" && break; }
	done
}
installed() { first_file "$binary" /usr/bin/keelson; }
# delivered waits, verified, until it is installed.
delivered() { first_file "${binary%/*}"/.keelson-fleet-*; }
keelson_file() { first_file "$binary" /usr/bin/keelson /var/lib/keelson/bin/keelson; }
coming_file() { first_file "$(delivered)" "$binary" /usr/bin/keelson; }
keelson() { "$(keelson_file)" "$@"; }
coming() { "$(coming_file)" "$@"; }

login() { fact connection "${SSH_CONNECTION:-}"; }

detect() {
	fact user "$(id -u)"
	fact kernel "$(uname -s)"
	fact machine "$(uname -m)"
	fact time "$(date +%s)"
	fact notes "$(content $notes)"
	fact system "$(content /etc/os-release | sed -n 's/^PRETTY_NAME=//p')"
	fact missing "$(for program in flock timeout sha256sum stat mktemp setsid unshare; do have $program || echo $program; done)"
}

# beating ends with standard input, or after 30 s of silence. On a slow link the beats wait behind an upload, so its progress counts too.
beating() {
	silent=0
	while [ $silent -lt 30 ]; do
		before=$(staged_sizes)
		if beat=$(timeout 10 sed 1q); then
			[ -n "$beat" ] || break
			silent=0
		elif [ "$(staged_sizes)" = "$before" ]; then
			silent=$((silent + 10))
		else
			silent=0
		fi
	done
}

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

# facts DATA-DIR TARGET KNOWN...
facts() {
	data=$1
	shift
	fact binary "$binary"
	fact hostname "$(uname -n)"
	fact id "$(content /etc/machine-id)"
	fact ipv4 "$(content /proc/net/fib_trie | sed -n '/|--/h; /host LOCAL/{g;s/.* //p;}')"
	fact ipv6 "$(content /proc/net/if_inet6 | sed 's/ .*//')"
	fact record "$(content "$data/node.json")"
	fact copy "$(content /etc/kubernetes/keelson.json)"
	fact ca "$(content /etc/kubernetes/pki/ca.crt)"
	fact notes "$(content $notes)"
	fact config "$(content $config)"
	fact configs "$(cat /etc/keelson/config.yaml $drop_ins/*.y*ml 2>/dev/null || :)"
	fact pointer "$(content $pointer)"
	fact hosts "$(content /etc/hosts)"
	fact delivered "$(delivered | sed 's/.*-//')"
	if current=$(first_file "$data/bin/keelson" "$(installed)") && [ -n "$current" ]; then
		fact file "$current"
		fact version "$("$current" version -o json || :)"
		fact status "$("$current" status -o json || :)"
	fi
	file_facts "$@"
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
		DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 -o DPkg::Options::=--force-confold "$@"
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

# hook COMMANDS runs them in a shell that knows nothing of these functions, and stops at the first that fails.
# shellcheck disable=SC2016 # that shell expands it
hook() { printf %s "$1" | _KEELSON_ENGINE_COMMANDS='' sh -ec 'eval "$(cat)"' >&2; }

# put PATH MODE SHA256 replaces one of the fleet's own small files whole, with standard input.
put() {
	mkdir -p "${1%/*}/"
	partial=$(mktemp "${1%/*}/.keelson-partial.XXXXXX")
	trap 'rm -f "$partial"' EXIT
	cat >"$partial"
	[ "$(checksum "$partial")" = "$3" ] || fail "only a part of $1 has arrived"
	chmod "$2" "$partial"
	sync "$partial"
	mv -fT "$partial" "$1"
	sync "${1%/*}/"
	relabel "$1"
}

# A container's /etc/hosts is a mount, which cannot be replaced.
put_hosts() {
	if grep -q ' /etc/hosts ' /proc/mounts; then
		put $run/hosts 644 "$1"
		cat $run/hosts >/etc/hosts
	else
		put /etc/hosts 644 "$1"
	fi
}
put_notes() { put $notes 600 "$1"; }
put_token() { put $token 600 "$1"; }
put_pointer() {
	put $pointer 644 "$1"
	grep -q tokenFile $pointer || rm -f $token
}

# download URL gives curl its address on standard input, since that may hold a password.
download() {
	case $1 in http://*) protocols=http,https ;; *) protocols=https ;; esac
	printf 'url = "%s"\n' "$1" | curl -fsSLg --proto "=$protocols" --retry 3 --connect-timeout 20 --speed-limit 1 --speed-time 60 -K -
}

# deliver STAGED SHA256
deliver() {
	discard
	install_staged "$1" "${binary%/*}/.keelson-fleet-$2" ''
}
discard() { rm -f "${binary%/*}"/.keelson-fleet-* "${binary%/*}"/.keelson-partial.*; }
install_delivered() { [ -z "$(delivered)" ] || mv -f "$(delivered)" "$binary"; }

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
	! openrc || rc-service --ifexists --ifstarted keelson stop >&2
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
	elif openrc; then
		keelson __service install --role "$1" --no-start >&2
		rc-service keelson start </dev/null >/dev/null 2>&1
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
	if openrc; then
		rc-service --quiet keelson status || fact ended "$(cat /var/log/keelson-*.log | tail -n 20)"
	elif ! systemd; then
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
	forget_files
}

forget() {
	rm -f $notes
	rmdir $drop_ins /etc/keelson 2>/dev/null || : # what others have put there stays
}
