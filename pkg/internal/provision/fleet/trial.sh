# shellcheck shell=sh
# Runs a command that sees the host as it will be once some files are in place: trial.sh DIR WORK ABSENT COMMAND...
# DIR has the files, as 1, 2 and so on, and their paths in DIR/targets. It must run in a mount namespace of its own.
dir=$1 work=$2 absent=$3 count=0
shift 3
mount -t tmpfs trial "$work"

# cover DIRECTORY mounts over it one that has a link to each of its entries, and can be changed freely.
cover() {
	[ ! -e "$1/.keelson-cover" ] || return 0
	real=$work/$count.real links=$work/$count
	mkdir "$real" "$links"
	mount --rbind "$1" "$real"
	for entry in "$real"/* "$real"/.[!.]*; do
		if [ -L "$entry" ]; then
			cp -P "$entry" "$links"
		elif [ -e "$entry" ]; then
			ln -s "$entry" "$links"
		fi
	done
	: >"$links/.keelson-cover"
	mount --bind "$links" "$1"
}

while IFS= read -r target; do
	count=$((count + 1))
	[ -n "${target%/*}" ] || continue # nothing can be mounted over /
	cover "${target%/*}"
	[ -e "${target%/*}/.keelson-cover" ] # or the next line would change the host
	ln -sfn "$dir/$count" "$target"
done <"$dir/targets"
[ ! -e "${absent%/*}/.keelson-cover" ] || rm -f "$absent"
exec "$@" </dev/null
