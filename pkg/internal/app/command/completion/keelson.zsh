#compdef keelson
_keelson() {
	local -a found
	found=(${(f)"$("${words[1]}" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	compadd -a found || _files
}
if [[ ${funcstack[1]} == _keelson ]]; then _keelson "$@"; else compdef _keelson keelson; fi
