#!/bin/sh
# Installs Keelson on this host. Run it with --help for the options.
#
# All of it is one { } group, which a shell reads to the end before it runs any
# of it. So a download that is cut short does nothing.
{
set -eu +ax

binary=/usr/local/bin/keelson
token_path=/etc/keelson/token
drop_in=/etc/keelson/config.yaml.d/10-install.yaml
record=/etc/kubernetes/keelson.json
unit=/etc/systemd/system/keelson.service
newline='
'

usage() {
	cat <<'END'
usage: [KEELSON_TOKEN=TOKEN] sh install.sh OPTION...

Installs /usr/local/bin/keelson, and with SELinux its module. With systemd or
OpenRC it also enables and starts the service, and waits until the node is healthy.
`keelson uninstall` takes it all away.

  --role ROLE        server or agent (default: as before, else server)
  --server URL       the cluster to join, as https://HOST:9345; also the source
                     of the binary, unless --file or --url is given
  --pin PIN          that server's key, as sha256//BASE64, for the download
  --file PATH        take the binary from this file
  --url URL          take the binary from this address
  --sha256 HEX       its checksum (default: from PATH.sha256, or from
                     URL.sha256 if that is https)
  --token-file PATH  read the token from this file, not from KEELSON_TOKEN
  --start            start the node on a host with neither of them too
  --timeout SECONDS  the limit of each wait (default: 300)
  --help             print this

On a server, `keelson token create --print-install` prints a whole command.
END
}

say() { printf '%s\n' "$*" >&2; }
fail() { say "install: $*"; exit 1; }
misuse() { say "install: $*"; exit 2; }
have() { command -v "$1" >/dev/null 2>&1; }
pause() { sleep 0.2 2>/dev/null || sleep 1; }

# Waits count from boot, because the clock of a new host may be set meanwhile.
begin_wait() {
	IFS=. read -r now _ </proc/uptime
	deadline=$((now + timeout))
}
in_time() {
	IFS=. read -r now _ </proc/uptime
	[ "$now" -le "$deadline" ]
}

# No message repeats a value, since a misplaced one could be the token.
parse_options() {
	role='' server='' pin='' file='' url='' sha256='' token_file='' start='' timeout=300
	while [ $# -gt 0 ]; do
		argument=$1 name=${1%%=*}
		shift
		case $name in
		-h | --help) usage; exit 0 ;;
		--start)
			[ "$argument" = --start ] || misuse "--start takes no value"
			start=yes
			continue
			;;
		--role | --server | --pin | --file | --url | --sha256 | --token-file | --timeout) ;;
		--token) misuse "other users can read arguments; give the token in KEELSON_TOKEN or with --token-file" ;;
		--*) misuse "unknown option $name; see --help" ;;
		*) misuse "an argument is neither an option nor the value of one; see --help" ;;
		esac
		value=
		if [ "$argument" != "$name" ]; then
			value=${argument#*=}
		elif [ $# -gt 0 ]; then
			value=$1
			shift
		fi
		case $value in '' | --*) misuse "$name needs a value" ;; esac
		case $name in
		--role) role=$value ;;
		--server) server=$value ;;
		--pin) pin=$value ;;
		--file) file=$value ;;
		--url) url=$value ;;
		--sha256) sha256=$value ;;
		--token-file) token_file=$value ;;
		--timeout) timeout=$value ;;
		esac
	done
}

is_sha256() {
	case $1 in *[!0-9a-fA-F]*) return 1 ;; esac
	[ ${#1} -eq 64 ]
}

# None of these characters means anything between YAML's double quotes.
is_server() {
	case ${1#https://} in "$1" | '' | [:.-]* | *[!][A-Za-z0-9.:_-]*) return 1 ;; esac
}

# curl would take anything else for the name of a file.
is_pin() {
	case ${1#sha256//} in "$1" | *[!A-Za-z0-9+/=]*) return 1 ;; esac
	[ ${#1} -eq 52 ]
}

check_options() {
	case $role in '' | server | agent) ;; *) misuse "--role must be server or agent" ;; esac
	case $timeout in 0* | *[!0-9]* | ????????*) misuse "--timeout must be a number of seconds, from 1 to 9999999" ;; esac
	case $url in '' | https://?* | http://?*) ;; *) misuse "--url must begin with https:// or http://" ;; esac
	[ -z "$server" ] || is_server "${server%/}" || misuse "--server must have the form https://HOST:9345"
	server=${server%/}
	[ -z "$pin" ] || is_pin "$pin" || misuse "--pin must be sha256// and 44 characters of base64"
	[ -z "$sha256" ] || is_sha256 "$sha256" || misuse "--sha256 must be 64 hexadecimal digits"
	case $sha256$url in http://*) misuse "a download over plain HTTP needs --sha256, since whoever can change the binary can change its .sha256 too" ;; esac
	[ -z "$file" ] || [ -z "$url" ] || misuse "give either --file or --url"
	if [ -n "$file$url" ]; then
		[ -z "$pin" ] || misuse "--pin is only for a download from --server; leave it out with --file or --url"
	elif [ -z "$server" ]; then
		misuse "say where the binary comes from, with --file, --url or --server; see --help"
	elif [ -z "$pin" ] || [ -z "$sha256" ]; then
		misuse "a download from --server needs --pin and --sha256; 'keelson token create --print-install' prints them"
	fi
}

check_host() {
	[ "$(id -u)" = 0 ] || fail "only root can install; run this again as root"
	service=
	set -- cat chmod mkdir mktemp mv rm sed sha256sum sleep sync uname
	[ -n "$file" ] || set -- "$@" curl
	if [ -d /run/systemd/system ] || [ -e /run/openrc/softlevel ]; then
		service=yes
	elif [ -n "$start" ]; then
		detach=setsid
		have setsid || detach='nohup'
		set -- "$@" "$detach" tail
	fi
	for program; do
		have "$program" || fail "this host lacks the program $program; install it and run this again"
	done
	# On a host whose /usr is read-only, as on Flatcar, programs go to /opt/bin.
	if [ -e /opt/bin/keelson ] || ! mkdir -p "${binary%/*}" 2>/dev/null || [ ! -w "${binary%/*}" ]; then binary=/opt/bin/keelson; fi
	[ -r /proc/uptime ] || fail "/proc is not mounted; mount it and run this again"
	for path in "$binary" "$token_path" "$drop_in" "$unit"; do
		[ ! -d "$path" ] || fail "$path is a directory; move it away and run this again"
	done
}

read_token() {
	if [ -n "$token_file" ]; then
		[ -z "$token" ] || misuse "give the token either in KEELSON_TOKEN or with --token-file"
		token=$(cat 2>/dev/null <"$token_file") || misuse "cannot read the file that --token-file names; check its path"
		[ -n "$token" ] || misuse "the file that --token-file names is empty; put the token into it"
	fi
	case $token in *"$newline"*) misuse "the token has more than one line; give the token alone" ;; esac
}

# extract FILE SCRIPT prints what a sed script picks from a file that may be absent.
extract() { [ ! -f "$1" ] || sed -n "$2" "$1"; }

# A host that has not joined yet has no record, so its role is also kept in what an earlier run wrote.
choose_role() {
	noted_role=$(extract "$drop_in" 's/^# role: \([a-z]*\)$/\1/p')
	[ -n "$role" ] || role=$(extract /etc/keelson/role 's/^ROLE="\{0,1\}\([a-z]*\).*/\1/p')
	[ -n "$role" ] || role=$(extract "$unit" 's|^ExecStart=.*/keelson \([a-z]*\).*|\1|p')
	[ -n "$role" ] || role=$noted_role
	case $role in server | agent) ;; *) role= ;; esac
	kept_server=$(extract "$drop_in" '/^  server:/p')
	if [ -e "$record" ]; then
		node_role=$(extract "$record" 's/.*"role" *: *"agent".*/agent/p')
		: "${node_role:=server}" "${role:=$node_role}"
		[ "$role" = "$node_role" ] || fail "this host is already a node with the role $node_role, not $role;" \
			"give --role $node_role, or delete the node first with 'keelson reset'"
	elif [ "${role:=server}" = agent ] && [ -z "$server$kept_server" ]; then
		misuse "an agent needs --server, the cluster to join"
	fi
}

# download TARGET CURL-ARGUMENT... tries again while the other side is busy, and returns curl's exit code.
download() {
	target=$1
	shift
	begin_wait
	while :; do
		result=0
		code=$(curl "$@" -fsSg --connect-timeout 20 --speed-limit 1 --speed-time 60 \
			-D "$work/headers" -w '%{http_code}' -o "$target" 2>"$work/errors") || result=$?
		[ "$result" -ne 0 ] || return 0
		if [ "$code" != 503 ] || ! in_time; then
			cat "$work/errors" >&2
			return "$result"
		fi
		delay=$(sed -n 's/^[Rr]etry-[Aa]fter: *\([1-9][0-9]\{0,3\}\).*/\1/p' "$work/headers")
		case $delay in '' | *[!0-9]*) delay=2 ;; esac
		[ "$delay" -le $((deadline - now)) ] || delay=$((deadline - now + 1))
		say "The server is busy; trying again in $delay s."
		sleep "$delay"
	done
}

download_release() {
	case $url in https://*) protocols=https ;; *) protocols=http,https ;; esac
	download "$1" -L --proto "=$protocols" --proto-redir "=$protocols" --url "$2"
}

find_checksum() {
	[ -z "$sha256" ] || return 0
	if [ -n "$file" ]; then
		sums=$file.sha256
		[ -f "$sums" ] || fail "there is no $sums; put it there, or give --sha256"
	else
		sums=$work/sums
		download_release "$sums" "$url.sha256" || fail "cannot download the .sha256 file beside --url; check the address, or give --sha256"
	fi
	read -r sha256 _ <"$sums" || : # the last line may lack its newline
	is_sha256 "$sha256" || fail "the .sha256 file does not begin with a checksum; make it with sha256sum, or give --sha256"
}

fetch_binary() {
	remedy="fetch it again, or correct the checksum"
	if [ -n "$file" ]; then
		cat <"$file" >"$work/keelson" || fail "cannot copy $file to ${binary%/*}; check that there is room"
	elif [ -n "$url" ]; then
		say "Downloading Keelson."
		download_release "$work/keelson" "$url" || fail "cannot download --url; check the address and the proxy variables"
	elif [ -f "$binary" ] && [ "$(sha256sum <"$binary")" = "$sha256  -" ]; then
		# A second run needs no token, which may have been used up or have expired.
		cat <"$binary" >"$work/keelson" || fail "cannot copy $binary; check that there is room"
	else
		bearer=${token:-$(cat 2>/dev/null <"$token_path" || :)}
		[ -n "$bearer" ] || misuse "a download from --server needs a token, in KEELSON_TOKEN or with --token-file"
		# In a file that only root can reach, so that it is not among curl's arguments.
		printf 'Authorization: Bearer %s\n' "$bearer" >"$work/authorization"
		say "Downloading Keelson from $server."
		remedy="the server may run another build now; print a new command there with 'keelson token create --print-install'"
		# The pin takes the place of the CA, which this host does not have yet.
		download "$work/keelson" -q -k --noproxy '*' --pinnedpubkey "$pin" -H "@$work/authorization" --url "$server/keelson" || case $?,$code in
		22,403) fail "$server refuses the download: $(sed -n 's/^[Kk]eelson-[Rr]efusal: *\([[:print:]]*\).*/\1/p' "$work/headers")" ;;
		90,*) fail "the key of $server is not the one in --pin; check the address, or print a new command on that server" ;;
		*) fail "cannot download $server/keelson; check that the server is healthy and that this host reaches its port" ;;
		esac
	fi
}

install_binary() {
	[ -z "$file" ] || [ -f "$file" ] || fail "$file is not a file; correct --file"
	mkdir -p "${binary%/*}"
	# Beside the target, so that the last step is a rename.
	work=$(mktemp -d "${binary%/*}/.keelson.XXXXXX") || fail "cannot write to ${binary%/*}; make it writable"
	find_checksum
	sha256=$(printf '%s\n' "$sha256" | sed y/ABCDEF/abcdef/)
	fetch_binary
	found=$(sha256sum <"$work/keelson")
	[ "${found%% *}" = "$sha256" ] || fail "the binary has the checksum ${found%% *}, not $sha256; $remedy"
	chmod 755 "$work/keelson"
	if ! version=$("$work/keelson" version 2>"$work/errors") || [ -z "$version" ]; then
		sed 3q "$work/errors" >&2
		fail "the binary does not run on this host; use a build for its architecture, $(uname -m)," \
			"and check that ${binary%/*} is not mounted noexec"
	fi
	case $version in *"${newline}build "*) ;; *)
		sed 3q "$work/errors" >&2
		fail "the binary cannot run a node; install it as it was released"
		;;
	esac
	# A read-only binary that is the right one can stay.
	if [ ! -x "$binary" ] || [ "$(sha256sum <"$binary")" != "$sha256  -" ]; then
		sync "$work/keelson"
		mv -f "$work/keelson" "$binary" || fail "cannot replace $binary; if it is a mount, unmount it"
	fi
	say "Installed $binary: ${version%%"$newline"*}"
}

# put PATH MODE TEXT replaces a file whole. printf is built in, so the text is in no process's arguments.
put() {
	mkdir -p "${1%/*}"
	partial=$(mktemp "${1%/*}/.keelson.XXXXXX") || fail "cannot write to ${1%/*}; make it writable"
	printf '%s\n' "$3" >"$partial" || fail "cannot write $1; check that there is room"
	chmod "$2" "$partial"
	sync "$partial"
	mv -f "$partial" "$1"
	partial=
}

write_config() {
	server_line=$kept_server
	token_line=$(extract "$drop_in" '/^  tokenFile:/p')
	if [ -n "$server" ]; then
		server_line="  server: \"$server\""
	elif [ -n "$kept_server" ]; then
		say "Keeping the cluster to join that $drop_in names."
	fi
	if [ -n "$token" ]; then
		put "$token_path" 600 "$token"
		token_line="  tokenFile: $token_path"
	fi
	[ -n "$server$token" ] || [ "${noted_role:-$role}" != "$role" ] || return 0
	put "$drop_in" 644 "# Written by install.sh, which replaces it. Put your own settings into another file.
# role: $role
apiVersion: keelson.dev/v1
kind: Config
spec:${server_line:+$newline$server_line}${token_line:+$newline$token_line}"
}

# A process that has exited lingers as a zombie where nothing collects orphans.
alive() {
	case $(sed -n 's/^State:[[:space:]]*//p' "/proc/$1/status" 2>/dev/null) in '' | [ZX]*) return 1 ;; esac
}

# Only the supervisor's "pid" is indented by two spaces; those of components lie deeper.
end_supervisor() {
	old=$("$binary" status -o json 2>/dev/null | sed -n 's/^  "pid": *\([1-9][0-9]*\),\{0,1\}$/\1/p')
	[ -n "$old" ] || return 0
	# A build on trial would only be started again by its parent, the launcher.
	if [ -n "$(sed -n '/_KEELSON_TRIAL=/=' "/proc/$old/environ" 2>/dev/null)" ]; then
		parent=$(sed -n 's/^PPid:[[:space:]]*\([1-9]\)/\1/p' "/proc/$old/status" 2>/dev/null) || :
		old=${parent:-$old}
	fi
	say "Ending the supervisor, process $old. Its node runs on, and the new one adopts it."
	kill -TERM "$old" 2>/dev/null || : # it may have gone by itself
	begin_wait
	while alive "$old"; do
		in_time || fail "the supervisor, process $old, has not ended in $timeout s; end it and run this again"
		pause
	done
}

start_detached() {
	end_supervisor
	mkdir -p "${log%/*}"
	(umask 077 && printf '' >>"$log") || fail "cannot write $log; make it writable"
	logged=$(sed -n '$=' "$log")
	(cd / && exec "$detach" "$binary" "$role") </dev/null >>"$log" 2>&1 &
	child=$!
	say "This host has neither systemd nor OpenRC, so nothing will start the node after a reboot: have your init system run '$binary $role'."
}

check_supervisor() {
	[ -n "$child" ] && ! alive "$child" || return 0
	tail -n "+$((${logged:-0} + 1))" "$log" | tail -n 30 >&2
	fail "keelson $role has exited; remove the cause above, and run this again. The whole log is $log"
}

await_health() {
	say "Waiting up to $timeout s for the node to be healthy."
	begin_wait
	began=$now
	while in_time; do
		# A question starts the large file and ends with a look at everything, which takes a slow host the
		# CPU that its API server needs. So each lasts as long as all before it.
		span=$((now - began + 2))
		[ "$span" -le $((deadline - now)) ] || span=$((deadline - now))
		check_supervisor
		if report=$("$binary" status --wait --timeout "${span}s" 2>/dev/null); then
			printf '%s\n' "$report"
			return 0
		fi
		pause
	done
	check_supervisor
	"$binary" status >&2 || :
	fail "the node is not healthy after $timeout s, and keeps trying; see 'keelson status' and 'keelson logs'"
}

# shellcheck disable=SC2317 # the trap calls it
clean_up() {
	[ -z "$work" ] || rm -rf "$work"
	[ -z "$partial" ] || rm -f "$partial"
}

main() {
	# No child may inherit the token. The first unset drops an export that the caller made under our name.
	unset token bearer
	token=${KEELSON_TOKEN-}
	unset KEELSON_TOKEN
	work='' partial='' child=''
	trap clean_up EXIT
	trap 'exit 1' HUP INT PIPE TERM
	umask 022

	parse_options "$@"
	check_options
	check_host
	read_token
	choose_role
	install_binary
	write_config
	log=/var/log/keelson-$role.log
	if [ -z "$service" ] && [ -e /sys/fs/selinux/enforce ]; then
		"$binary" __selinux install || fail "cannot install the SELinux module; see the message above"
	fi
	if [ -n "$service" ]; then
		"$binary" __service install --role "$role" --timeout "${timeout}s" || exit 1
	elif [ -n "$start" ]; then
		start_detached
	else
		say "This host has neither systemd nor OpenRC, so nothing was started. Start the node with: keelson $role"
		return 0
	fi
	await_health
}

# Standard input may be this very script, so no command gets it.
main "$@" </dev/null; exit 0; }
