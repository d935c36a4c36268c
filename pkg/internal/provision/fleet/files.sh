# shellcheck shell=sh disable=SC2154 # host.sh comes first, and sets the variables
# How files reach a host. Each is staged beside its target, under a hidden name, and later renamed. The file that it replaces is kept
# until the node has worked with the new one. Links in these two directories tell a later run where those files are.
staged=/var/lib/keelson-fleet-files/staged
replaced=/var/lib/keelson-fleet-files/replaced

stamp() { TZ=UTC stat -L -c '%a %U %G %u %g|%s %i %y' "$1"; }
relabel() { [ ! -e /sys/fs/selinux/enforce ] || ! have restorecon || restorecon "$1"; }
staged_sizes() { for link in "$staged"/.keelson-*; do [ ! -L "$link" ] || echo "${link##*/} $(stat -L -c %s "$link" 2>/dev/null)"; done; }

# file_facts TARGET KNOWN... KNOWN is a checksum and the end of a stamp. A file that still has that stamp is not read.
file_facts() {
	fact gzip "$(command -v gzip || :)"
	fact staged "$(staged_sizes)"
	while [ $# -gt 0 ]; do
		if [ -d "$1" ]; then
			fact "$1" directory
		elif [ -f "$1" ]; then
			found=$(stamp "$1") sum=${2%% *}
			[ "${2#* }" = "${found#*|}" ] || sum=$(checksum "$1")
			fact "$1" "$sum $found"
		fi
		shift 2
	done
}

# append PATH OFFSET COMMAND... adds the command's output to a staged file. It exits with 4 if that file does not end at OFFSET.
append() {
	path=$1 offset=$2
	shift 2
	mkdir -p "${path%/*}/" $staged
	ln -sf "$path" "$staged/${path##*/}"
	[ "$offset" != 0 ] || (rm -f "$path" && umask 077 && : >"$path")
	[ "$(stat -c %s "$path")" = "$offset" ] || { echo "$path has changed during the upload" >&2 && exit 4; }
	"$@" >>"$path"
}

# stage SIZE SHA256 MODE OWNER PATH OFFSET COMMAND... appends the last part, and prints the stamp. An empty size or checksum is not checked.
# It exits with 3 if the owner is not known, and with 4 if the content is wrong.
stage() {
	size=$1 sum=$2 mode=$3 owner=$4
	shift 4
	append "$@"
	[ -z "$size" ] || [ "$(stat -c %s "$path")" = "$size" ] || fail "only a part of the file has arrived"
	if [ -n "$sum" ] && found=$(checksum "$path") && [ "$found" != "$sum" ]; then
		rm -f "$path"
		echo "what has arrived has the checksum $found, not $sum" >&2
		exit 4
	fi
	chown "$owner" "$path" || exit 3
	chmod "$mode" "$path"
	sync "$path"
	stamp "$path"
}

# unstage NAME...
unstage() {
	for name; do
		[ ! -L "$staged/$name" ] || rm -f "$(readlink "$staged/$name")" "$staged/$name"
	done
}

# install_staged STAGED TARGET BACKUP... BACKUP is a name beside the target, or empty. An earlier backup stays, since that is the one that worked.
install_staged() {
	mkdir -p $replaced
	units=
	while [ $# -gt 0 ]; do
		if [ -z "$3" ] || [ -L "$replaced/had$3" ] || [ -L "$replaced/new$3" ]; then
			:
		elif [ -e "$2" ]; then
			rm -f "${2%/*}/$3"
			ln "$2" "${2%/*}/$3" 2>/dev/null || cp -p "$2" "${2%/*}/$3"
			ln -s "$2" "$replaced/had$3"
		else
			ln -s "$2" "$replaced/new$3"
		fi
		mv -fT "$1" "$2"
		rm -f "$staged/${1##*/}"
		sync "${2%/*}/"
		relabel "$2"
		case $2 in */systemd/system/*) units=yes ;; esac
		shift 3
	done
	[ -z "$units" ] || reload_units
}

reload_units() {
	systemd || return 0
	systemctl daemon-reload
	case $(systemctl show --property LoadState keelson) in
	*=bad-setting | *=error) fail "systemd refuses keelson.service now: $(systemd-analyze verify keelson.service 2>&1)" ;;
	esac
}

# take_back puts the replaced files back, and prints their paths.
take_back() {
	for link in "$replaced"/*; do
		[ -L "$link" ] || continue
		target=$(readlink "$link")
		backup=${target%/*}/${link#"$replaced"/???}
		case $link in
		"$replaced"/new*) rm -f "$target" ;;
		*) [ ! -e "$backup" ] || [ "$(stat -c %i "$backup")" = "$(stat -c %i "$target")" ] || mv -fT "$backup" "$target" ;;
		esac
		rm -f "$backup" "$link"
		echo "$target"
	done
	reload_units
}

drop_backups() {
	for link in "$replaced"/*; do
		[ -L "$link" ] || continue
		target=$(readlink "$link")
		rm -f "${target%/*}/${link#"$replaced"/???}" "$link"
	done
}

forget_files() {
	drop_backups
	for link in "$staged"/.keelson-*; do unstage "${link##*/}"; done
	rm -rf "${staged%/*}"
}

# enter_trial makes $dir, which goes at the end of the call, as the directories in $made do.
enter_trial() {
	dir=$(mktemp -d /var/lib/.keelson-trial.XXXXXX) made=
	trap 'rm -rf "$dir"; printf %s "$made" | while IFS= read -r one; do rmdir "$one" 2>/dev/null || :; done' EXIT
}

make_for_trial() {
	[ ! -d "$1/" ] || return 0
	make_for_trial "${1%/*}"
	mkdir "$1"
	made="$1
$made"
}

# trial SCRIPT BUILD ROLE SERVER TARGET MODE SIZE URL... runs trial.sh. The files that have no URL follow each other on standard input.
trial() {
	script=$1 program=$("$2_file") role=$3 server=$4 offset=1 count=0
	shift 4
	enter_trial
	cat >"$dir/all"
	while [ $# -gt 0 ]; do
		count=$((count + 1))
		if [ -n "$4" ]; then download "$4"; else tail -c +$offset "$dir/all" 2>/dev/null | head -c "$3"; fi >"$dir/$count"
		offset=$((offset + $3))
		chmod "$2" "$dir/$count"
		make_for_trial "${1%/*}"
		printf '%s\n' "$1" >>"$dir/targets"
		shift 4
	done
	(umask 077 && mkdir -p "$run/trial")
	unshare --mount --propagation private sh -euc "$script" sh "$dir" "$run/trial" "$pointer" "$program" check --role "$role" ${server:+--server "$server"} -o json
}

# version_of COMMAND... runs the keelson file that a command prints, and does not keep it.
version_of() {
	enter_trial
	"$@" >"$dir/keelson"
	chmod 700 "$dir/keelson"
	"$dir/keelson" version -o json
}

checksum_at() {
	enter_trial
	download "$1" >"$dir/file"
	checksum "$dir/file"
}
