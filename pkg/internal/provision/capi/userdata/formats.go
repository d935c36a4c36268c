package userdata

import (
	"encoding/base64"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"
)

type object = map[string]any

// cloudConfig renders cloud-init's format. The result is not a Jinja template, so nothing in it is expanded.
func cloudConfig(hostname string, files []file) ([]byte, error) {
	var written []object
	for _, f := range files {
		// Cluster API's Docker provider does not unpack gzip, so only a large file gets it.
		encoding, content := "b64", base64.StdEncoding.EncodeToString(f.content)
		if len(f.content) > 16<<10 {
			encoding, content = "gz+b64", pack(f.content)
		}
		written = append(written, object{
			"path": f.path, "owner": f.user + ":" + f.group, "permissions": fmt.Sprintf("%04o", f.mode), "encoding": encoding, "content": content,
		})
	}
	config := object{"write_files": written, "runcmd": [][]string{{"sh", scriptPath}}}
	if hostname != "" {
		config["hostname"], config["preserve_hostname"], config["prefer_fqdn_over_hostname"] = hostname, false, false
	}
	content, err := yaml.Marshal(config)
	return append([]byte("#cloud-config\n"), content...), err
}

// The script deletes itself when it has succeeded. The node that it starts runs in another unit.
const unit = `[Unit]
Description=Make this machine a Keelson node
Wants=network-online.target
After=network-online.target
ConditionPathExists=` + scriptPath + `

[Service]
Type=oneshot
ExecStart=/bin/sh ` + scriptPath + `

[Install]
WantedBy=multi-user.target
`

func ignition(hostname string, files []file) ([]byte, error) {
	if hostname != "" {
		files = append(files, file{"/etc/hostname", "root", "root", 0o644, []byte(hostname + "\n")})
	}
	var written []object
	for _, f := range files {
		written = append(written, object{
			"path": f.path, "user": object{"name": f.user}, "group": object{"name": f.group}, "mode": f.mode, "overwrite": true,
			"contents": object{"compression": "gzip", "source": "data:;base64," + pack(f.content)},
		})
	}
	return json.Marshal(object{
		"ignition": object{"version": "3.2.0"},
		"storage":  object{"files": written},
		"systemd":  object{"units": []object{{"name": "keelson-bootstrap.service", "enabled": true, "contents": unit}}},
	})
}
