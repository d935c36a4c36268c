package userdata

import (
	_ "embed" // for go:embed
	"fmt"
	"strings"
)

//go:embed bootstrap.sh
var functions string

// script returns bootstrap.sh, followed by the calls for one machine.
func (d *Draft) script(entry Entry) (script []byte, err error) {
	script = []byte(functions + "\n")
	call := func(function string, args ...string) {
		script = append(script, function...)
		for _, arg := range args {
			script = append(script, " '"+strings.ReplaceAll(arg, "'", `'\''`)+"'"...)
		}
		script = append(script, '\n')
	}
	withCommand := func(function, field, command string) {
		if strings.Contains(command, "\x00") {
			err = fault(InvalidConfig, "%s has a NUL character, which no shell takes; remove it", field)
		}
		call(function, field, strings.ReplaceAll(command, "\r\n", "\n"))
	}
	run := func(field string, commands []string) {
		for i, command := range commands {
			withCommand("run", fmt.Sprintf("%s[%d]", field, i), command)
		}
	}
	run("preInstallCommands", d.Spec.PreInstallCommands)
	run("installCommands", d.Spec.InstallCommands)
	if from := d.Spec.Download; from != nil {
		if d.Kubernetes == "" && strings.Contains(from.URL, "{kubernetes}") {
			return nil, fault(InvalidConfig, "download.url has {kubernetes}, and the Machine has no version; give it one")
		}
		if strings.HasPrefix(from.URL, "http://") && from.SHA256.AMD64+from.SHA256.ARM64 == "" {
			return nil, fault(InvalidConfig, "download.url is plain HTTP, where whoever can change the binary can change its .sha256 too; set download.sha256, or use https")
		}
		url := strings.NewReplacer("{version}", d.Spec.Version, "{kubernetes}", d.Kubernetes).Replace(from.URL)
		call("download", strings.ReplaceAll(url, "{arch}", "amd64"), strings.ToLower(from.SHA256.AMD64),
			strings.ReplaceAll(url, "{arch}", "arm64"), strings.ToLower(from.SHA256.ARM64))
	}
	if d.Spec.Version != "" {
		call("expect", "version", d.Spec.Version)
	}
	if d.Kubernetes != "" {
		call("expect", "kubernetes", d.Kubernetes)
	}
	for _, address := range d.addressCommands() {
		withCommand("address", "addressCommands."+address[0], address[1])
	}
	if entry.Token != "" {
		call("join", entry.Servers...)
	}
	call("start", string(d.Role))
	call("await_registration")
	run("postInstallCommands", d.Spec.PostInstallCommands)
	call("succeed", scriptPath)
	return script, err
}
