package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestMaintenanceKeys(t *testing.T) {
	for _, tc := range []struct{ flag, given, want, refusal string }{
		{"snapshot-schedule", "@every 6h", "@every 6h", ""},
		{"snapshot-schedule", "false", "off", ""},
		{"snapshot-schedule", "0 0 * *", "", "is not a schedule"},
		{"snapshot-schedule", "0 0 30 2 *", "", "no day has that date"},
		{"snapshot-schedule", "@every 1s", "", "more often"},
		{"snapshot-schedule", "TZ=UTC", "", "only a time zone"},
		{"snapshot-retention", "0", "", "set snapshots.schedule to off"},
		{"snapshot-name", "../up", "", "not a valid name"},
		{"snapshot-dir", "/var/lib/keelson/etcd/copies", "", "has another use"},
		{"s3-folder", "prod", "", "needs snapshots.s3.bucket"},
		{"s3-folder", "a/../..", "", "is not a folder"},
		{"s3-credentials-file", "/etc/s3", "", "needs snapshots.s3.bucket"},
		{"s3-endpoint", "https://id:hunter2@s3.example.com", "", "is not an endpoint"},
		{"upgrade-public-key", "hunter2", "", "not a minisign public key"},
		{"certificate-lifetime", "90d", "90d", ""},
		{"certificate-lifetime", "366d", "", "from 3m to 365d"},
		{"certificate-lifetime", "8760", "", "from 3m to 365d"},
		{"ca-file", "/etc/ca.crt", "", "needs certificates.caKeyFile"},
		{"metrics-address", "[::1]:09347", "[::1]:9347", ""},
		{"metrics-address", ":6443", "", "another part of the node"},
	} {
		loaded, err := load(Sources{Flags: map[string][]string{tc.flag: {tc.given}}}, filepath.Join(t.TempDir(), "config.yaml"))
		if err != nil || tc.refusal != "" {
			if said := fmt.Sprint(err); tc.refusal == "" || !strings.Contains(said, tc.refusal) || strings.Contains(said, "hunter2") {
				t.Errorf("%+v: %v", tc, err)
			}
			continue
		}
		keys := maintenanceKeys()
		if got := loaded.text(keys[slices.IndexFunc(keys, func(k key) bool { return k.flag == tc.flag })]); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
