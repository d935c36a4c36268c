package config

import v1 "keelson.dev/keelson/pkg/apis/config/v1"

// maintenanceKeys lists the keys of snapshots, upgrades, certificates and metrics.
func maintenanceKeys() []key {
	return []key{
		{
			name: "snapshots.schedule", flag: "snapshot-schedule", k3s: "etcd-snapshot-schedule-cron", scope: ofServer, check: checkSchedule,
			usage: "when to save a snapshot, as for cron; or off (default: 0 */12 * * *)",
			field: func(s *v1.Spec) any { return &s.Snapshots.Schedule },
		},
		{
			name: "snapshots.retention", flag: "snapshot-retention", k3s: "etcd-snapshot-retention", scope: ofServer, check: checkRetention,
			usage: "how many scheduled snapshots to keep (default: 5)",
			field: func(s *v1.Spec) any { return &s.Snapshots.Retention },
		},
		{
			name: "snapshots.keepDaily", flag: "snapshot-keep-daily", scope: ofServer, check: checkPeriods,
			usage: "for how many days to keep the day's last snapshot too (default: 7, unless the retention is set)",
			field: func(s *v1.Spec) any { return &s.Snapshots.KeepDaily },
		},
		{
			name: "snapshots.keepWeekly", flag: "snapshot-keep-weekly", scope: ofServer, check: checkPeriods,
			usage: "for how many weeks to keep the week's last snapshot too (default: 4, unless the retention is set)",
			field: func(s *v1.Spec) any { return &s.Snapshots.KeepWeekly },
		},
		{
			name: "snapshots.dir", flag: "snapshot-dir", k3s: "etcd-snapshot-dir", scope: ofServer, check: checkAbsolute,
			usage: "directory of the snapshots (default: snapshots in the data directory)",
			field: func(s *v1.Spec) any { return &s.Snapshots.Dir },
		},
		{
			name: "snapshots.name", flag: "snapshot-name", k3s: "etcd-snapshot-name", scope: ofServer, check: checkSnapshotName,
			usage: "start of their file names (default: snapshot)",
			field: func(s *v1.Spec) any { return &s.Snapshots.Name },
		},
		{
			name: "snapshots.compress", flag: "snapshot-compress", k3s: "etcd-snapshot-compress", scope: ofServer, check: checkBool,
			usage: "true or false: compress them (default: true)",
			field: func(s *v1.Spec) any { return &s.Snapshots.Compress },
		},
		{
			name: "snapshots.s3.endpoint", flag: "s3-endpoint", k3s: "etcd-s3-endpoint", scope: ofServer, unquoted: true, check: checkS3Endpoint,
			usage: "S3 server, as HOST[:PORT] (default: s3.amazonaws.com)",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.Endpoint },
		},
		{
			name: "snapshots.s3.caFile", flag: "s3-ca-file", k3s: "etcd-s3-endpoint-ca", scope: ofServer, check: checkFilePath,
			usage: "certificates that the S3 server's is checked with (default: the host's)",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.CAFile },
		},
		{
			name: "snapshots.s3.insecureSkipVerify", flag: "s3-insecure-skip-verify", k3s: "etcd-s3-skip-ssl-verify", scope: ofServer, check: checkBool,
			usage: "true or false: take any certificate from the S3 server (default: false)",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.InsecureSkipVerify },
		},
		{
			name: "snapshots.s3.region", flag: "s3-region", k3s: "etcd-s3-region", scope: ofServer, check: checkWord,
			usage: "region of the bucket",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.Region },
		},
		{
			name: "snapshots.s3.bucketLookup", flag: "s3-bucket-lookup", k3s: "etcd-s3-bucket-lookup-type", scope: ofServer,
			check: checkOneOf("way to name a bucket", []string{"auto", "dns", "path"}),
			usage: "where requests name the bucket: dns, path or auto (default: auto)",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.BucketLookup },
		},
		{
			name: "snapshots.s3.bucket", flag: "s3-bucket", k3s: "etcd-s3-bucket", scope: ofServer, check: checkBucket,
			usage: "bucket that gets a copy of each snapshot",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.Bucket },
		},
		{
			name: "snapshots.s3.folder", flag: "s3-folder", k3s: "etcd-s3-folder", scope: ofServer, check: checkFolder,
			usage: "path in the bucket",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.Folder },
		},
		{
			name: "snapshots.s3.credentialsFile", flag: "s3-credentials-file", scope: ofServer, unquoted: true, check: checkFilePath,
			usage: "file with aws_access_key_id and aws_secret_access_key",
			field: func(s *v1.Spec) any { return &s.Snapshots.S3.CredentialsFile },
		},
		{
			name: "upgrades.publicKey", flag: "upgrade-public-key", unquoted: true, check: checkPublicKey,
			usage: "minisign key that must have signed an upgrade",
			field: func(s *v1.Spec) any { return &s.Upgrades.PublicKey },
		},
		{
			name: "upgrades.timeout", flag: "upgrade-timeout", check: checkDuration("30s", "24h"),
			usage: "how long a new build has to become healthy (default: 10m)",
			field: func(s *v1.Spec) any { return &s.Upgrades.Timeout },
		},
		{
			name: "maxGracePeriod", flag: "max-grace-period", check: checkDuration("1s", "25m"),
			usage: "longest that a pod gets to end when the node stops (default: 3m)",
			field: func(s *v1.Spec) any { return &s.MaxGracePeriod },
		},
		{
			name: "certificates.lifetime", flag: "certificate-lifetime", scope: ofCluster, check: checkDuration("3m", "365d"),
			usage: "how long the nodes' certificates last (default: 365d)",
			field: func(s *v1.Spec) any { return &s.Certificates.Lifetime },
		},
		{
			name: "certificates.caFile", flag: "ca-file", scope: ofServer, check: checkFilePath,
			usage: "certificate of a CA of yours, to become the cluster's at its first boot",
			field: func(s *v1.Spec) any { return &s.Certificates.CAFile },
		},
		{
			name: "certificates.caKeyFile", flag: "ca-key-file", scope: ofServer, unquoted: true, check: checkFilePath,
			usage: "key of that CA",
			field: func(s *v1.Spec) any { return &s.Certificates.CAKeyFile },
		},
		{
			name: "dashboard.address", flag: "dashboard-address", scope: ofServer, check: checkDashboardAddress,
			usage: "ADDRESS:PORT at which to serve the dashboard, or off (default: :9348)",
			field: func(s *v1.Spec) any { return &s.Dashboard.Address },
		},
		{
			name: "dashboard.nodeShell", flag: "dashboard-node-shell", scope: ofServer, check: checkBool,
			usage: "true or false: let administrators open a root shell on a node (default: as the profile says)",
			field: func(s *v1.Spec) any { return &s.Dashboard.NodeShell },
		},
		{
			name: "dashboard.certFile", flag: "dashboard-cert-file", scope: ofServer, check: checkFilePath,
			usage: "certificate of yours for the dashboard",
			field: func(s *v1.Spec) any { return &s.Dashboard.CertFile },
		},
		{
			name: "dashboard.keyFile", flag: "dashboard-key-file", scope: ofServer, unquoted: true, check: checkFilePath,
			usage: "key of that certificate",
			field: func(s *v1.Spec) any { return &s.Dashboard.KeyFile },
		},
		{
			name: "metricsAddress", flag: "metrics-address", check: checkListen,
			usage: "ADDRESS:PORT at which to serve the supervisor's metrics, to anyone",
			field: func(s *v1.Spec) any { return &s.MetricsAddress },
		},
	}
}
