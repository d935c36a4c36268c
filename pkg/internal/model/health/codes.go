package health

import (
	"strings"
)

// Code names a kind of problem. Programs match on it, so a code never changes its meaning and is never renamed.
//
// Every code is declared in this file. docs/reference/problems.md is generated from it: each group's comment is a heading there, and each
// code's comment its description.
type Code string

// SourceCode is the code of a server's own stacks, manifests, charts or cloud config, when some of them are not in use.
func SourceCode(kind string) Code { return Code("source-" + strings.TrimSuffix(kind, "/")) }

// OperatorCode is the code of a controller of the operator that fails.
func OperatorCode(controller string) Code { return Code("operator-" + controller) }

// ControllerCode is the code of the stack engine, or of a controller beside it, that fails.
func ControllerCode(controller string) Code { return Code(strings.ReplaceAll(controller, " ", "-")) }

// The host, as preflight and `keelson check` find it.
const (
	CodeNotRoot           Code = "not-root"            // The command was not run as root.
	CodeForeignKubernetes Code = "foreign-kubernetes"  // Another Kubernetes distribution has files on this host.
	CodeForeignData       Code = "foreign-data"        // The data directory holds files, and no record of a node.
	CodeProgramMissing    Code = "program-missing"     // A program that the node needs is not installed.
	CodeProgramTooOld     Code = "program-too-old"     // A program that the node needs is too old.
	CodeKernelFeature     Code = "kernel-feature"      // The kernel lacks a feature that the node needs.
	CodeKernelTooOld      Code = "kernel-too-old"      // The kernel is too old.
	CodeCgroupController  Code = "cgroup-controller"   // A cgroup controller is turned off.
	CodeCgroupV1          Code = "cgroup-v1"           // The host uses cgroup v1, which Kubernetes has deprecated.
	CodeCgroupDriver      Code = "cgroup-driver"       // The node was set up with systemd's cgroup driver, and systemd is not running.
	CodeDataOnOverlay     Code = "data-on-overlay"     // The data directory is on overlayfs.
	CodeDataNoexec        Code = "data-noexec"         // The data directory is mounted noexec.
	CodeDiskSpace         Code = "disk-space"          // A disk has too little free room.
	CodeClock             Code = "clock"               // The clock is years behind.
	CodePortTaken         Code = "port-taken"          // Another program listens on a port that the node needs.
	CodeOldCluster        Code = "old-cluster"         // This host was a server of a cluster that still runs.
	CodeRangeOverlap      Code = "range-overlap"       // The pod or Service range overlaps a network of the host.
	CodeRangeShadowsRoute Code = "range-shadows-route" // The pod or Service range hides part of a route.
	CodeNoUpstreamDNS     Code = "no-upstream-dns"     // The host names no DNS server that pods can reach.
	CodeFirewalld         Code = "firewalld"           // firewalld is running, and must allow the node's traffic.
	CodeUFW               Code = "ufw"                 // ufw is on, and must allow the node's traffic.
	CodeForwardDrop       Code = "forward-drop"        // A firewall chain drops forwarded packets by default.
	CodeInputDrop         Code = "input-drop"          // A firewall chain drops incoming packets by default.
	CodeNetworkManager    Code = "network-manager"     // NetworkManager is running, and may take over the pods' links.
	CodeSELinuxMissing    Code = "selinux-missing"     // The node is to use SELinux, and the host's policy does not allow for that.
	CodeEtcdUser          Code = "etcd-user"           // etcd's user cannot be made, or cannot reach its data.
)

// The config.
const (
	CodeConfig             Code = "config"              // The config has a fault, or a key that deserves a warning.
	CodeOption             Code = "option"              // A key names a file, program or address that the host does not have or cannot use.
	CodeFixedAtFirstBoot   Code = "fixed-at-first-boot" // A key that was fixed at the first boot has another value.
	CodeSettingConflict    Code = "setting-conflict"    // A cluster-wide key has another value here than in the cluster.
	CodeProfile            Code = "profile"             // The config conflicts with the profile, or the build lacks the cluster's profile.
	CodeProfileWeakened    Code = "profile-weakened"    // An argument overrides a setting that the profile relies on.
	CodeRole               Code = "role"                // The host was set up with another role.
	CodeNodeName           Code = "node-name"           // The node's name is not valid, or has changed.
	CodeNodeAddress        Code = "node-address"        // The node has no usable address.
	CodeHostnameDiffers    Code = "hostname-differs"    // The host's name has changed, and the node keeps its own.
	CodeOwnAuthorization   Code = "own-authorization"   // The API server's arguments replace Keelson's authorization, so removed nodes are not locked out.
	CodeOwnCA              Code = "own-ca"              // The CA in the config is not the cluster's.
	CodeOwnCluster         Code = "own-cluster"         // The key `server` is set on a host that runs a cluster of its own.
	CodeOwnRuntime         Code = "own-runtime"         // A setting does not reach a containerd of your own.
	CodeRuntimeMissing     Code = "runtime-missing"     // A program under `runtimes` is not installed.
	CodeRegistryTLS        Code = "registry-tls"        // A registry's certificate or key cannot be read.
	CodeCredentialReadable Code = "credential-readable" // Every user of the host can read a file with a credential.
	CodeTokenFile          Code = "token-file"          // A token's file cannot be read.
	CodeStopTimeout        Code = "stop-timeout"        // systemd gives a stop less time than `maxGracePeriod` needs.
	CodeConfigNotLoaded    Code = "config-not-loaded"   // The config on disk is not the one that the node runs with.
	CodeConfigTakenBack    Code = "config-taken-back"   // A change of the config broke the node, and was taken back.
	CodeSettingsHalted     Code = "settings-halted"     // A change of the cluster-wide keys broke a server, and goes to no other node.
	CodeSettingsWaiting    Code = "settings-waiting"    // The server waits for another before it restarts with new cluster-wide keys.
	CodeOrphaned           Code = "orphaned"            // A key, manifest or chart is kept although its source is missing.
)

// The node's stored state.
const (
	CodeDataDirMissing Code = "data-dir-missing" // The host is a node, but its data directory is missing.
	CodeDataDirChanged Code = "data-dir-changed" // The config names another data directory than the one that the node has.
	CodeStateDamaged   Code = "state-damaged"    // A file that cannot be made again is damaged.
	CodeStateTooNew    Code = "state-too-new"    // A later Keelson has written the node's record.
	CodeAddressLost    Code = "address-lost"     // The host no longer has the node's address.
	CodeClonedServer   Code = "cloned-server"    // The host has a copy of the disk of a server that still runs.
	CodeRemoved        Code = "removed"          // The node was removed from its cluster.
)

// The supervisor.
const (
	CodeNotRunning           Code = "not-running"            // The supervisor is not running.
	CodeNotAnswering         Code = "not-answering"          // The supervisor does not answer.
	CodeApplyFailed          Code = "apply-failed"           // The node could not be brought to its plan. It tries again by itself.
	CodeReloadFailed         Code = "reload-failed"          // The config could not be reloaded.
	CodeHostChangeFailed     Code = "host-change-failed"     // The node could not follow a change of the host's address or DNS servers.
	CodeSettingsChangeFailed Code = "settings-change-failed" // The node could not follow a change of the cluster's settings.
	CodeRenewalFailed        Code = "renewal-failed"         // The node could not plan again with new certificates.
	CodeCommitFailed         Code = "commit-failed"          // The node could not go on with an upgrade's commit.
	CodeTakeBackFailed       Code = "take-back-failed"       // The node could not go back to what last worked.
	CodeRestartFailed        Code = "restart-failed"         // The supervisor could not do what a command asked of it.
	CodeOptionalFile         Code = "optional-file"          // The node runs without a file that it was to write.
	CodeLogRotation          Code = "log-rotation"           // Logs cannot be rotated.
	CodeJournal              Code = "journal"                // The components' logs cannot be passed on to the journal.
	CodeHostWatch            Code = "host-watch"             // The host's addresses or DNS servers cannot be read.
	CodeClusterWatch         Code = "cluster-watch"          // The node cannot follow the cluster's servers and settings.
	CodeRevival              Code = "revival"                // A static pod could not be restarted.
	CodeMetrics              Code = "metrics"                // The metrics cannot be served.
	CodeDashboard            Code = "dashboard"              // The dashboard cannot be served.
	CodeRootNotShared        Code = "root-not-shared"        // The root mount cannot be made shared, which storage drivers need.
	CodeUsualPaths           Code = "usual-paths"            // containerd's sockets or the CNI plugins cannot be put where add-ons look for them.
	CodeDropInsFailed        Code = "drop-ins-failed"        // The node could not follow a change in `/etc/containerd/conf.d`.
	CodeInternalIP           Code = "internal-ip"            // A cloud's controller has given the Node another InternalIP than the node's address.
	CodeTaints               Code = "taints"                 // The Node's taints are not those of the config.
)

// Disk, memory and images.
const (
	CodeDiskFull        Code = "disk-full"        // A disk of the node's is full, or nearly so.
	CodeDiskPressure    Code = "disk-pressure"    // The kubelet evicts pods for lack of disk space or inodes.
	CodeMemoryPressure  Code = "memory-pressure"  // The kubelet evicts pods for lack of memory.
	CodePIDPressure     Code = "pid-pressure"     // The kubelet evicts pods for lack of process ids.
	CodeImageArchive    Code = "image-archive"    // An archive in the images directory cannot be imported.
	CodeImportedImages  Code = "imported-images"  // Imported images cannot be kept usable for all pods.
	CodeDatabaseDamaged Code = "database-damaged" // etcd's or containerd's database is damaged.
)

// The network.
const (
	CodeNetwork            Code = "network"              // The node's routes, sysctls or rules cannot be kept in place.
	CodeNetworkPolicyStale Code = "network-policy-stale" // NetworkPolicy is enforced by old rules, since the API does not answer.
	CodeFreePorts          Code = "free-ports"           // The node cannot report which ports LoadBalancer Services may take.
	CodeVIPInterface       Code = "vip-interface"        // The link in `vip.interface` is missing, down or unused.
	CodeVIPDisabled        Code = "vip-disabled"         // `vip` is set, and the stack kube-vip is disabled.
	CodeVIPFileTaken       Code = "vip-file-taken"       // A file that kube-vip needs is not Keelson's.
	CodeVIPAddressTaken    Code = "vip-address-taken"    // The host has a floating address for another reason.
	CodeVIPImage           Code = "vip-image"            // The server lacks kube-vip's image.
	CodeVIPNotRunning      Code = "vip-not-running"      // kube-vip is not running.
	CodeVIPGuard           Code = "vip-guard"            // A floating address that the server has lost cannot be taken off the host.
	CodeVIPPool            Code = "vip-pool"             // LoadBalancer Services cannot be given addresses.
)

// etcd, snapshots and restores.
const (
	CodeNoQuorum          Code = "no-quorum"          // etcd has no quorum, so the API does not work.
	CodeEtcdMemberDown    Code = "etcd-member-down"   // etcd has a quorum, but is without a member.
	CodeEtcdQuota         Code = "etcd-quota"         // etcd is near its quota, or has reached it.
	CodeEtcdReserve       Code = "etcd-reserve"       // Room on the disk cannot be kept for etcd.
	CodeDefragment        Code = "defragment"         // etcd cannot be defragmented.
	CodeDefragmentWaiting Code = "defragment-waiting" // The server waits for another before it defragments etcd.
	CodeMembership        Code = "membership"         // Stalled learners and unfinished removals cannot be tidied.
	CodeSnapshot          Code = "snapshot"           // The latest scheduled snapshot failed.
	CodeEpoch             Code = "epoch"              // The server cannot join the restored cluster.
	CodeRestorePending    Code = "restore-pending"    // A restore has been ordered, and not yet carried out.
	CodeRestoreRefused    Code = "restore-refused"    // A server does not follow a restore, since it has newer data.
	CodeRestoredCopy      Code = "restored-copy"      // The cluster was restored on a host that was no member, and is not confirmed.
	CodeRestoredMeanwhile Code = "restored-meanwhile" // The cluster was restored on another server during the request.
	CodeServersAway       Code = "servers-away"       // Some servers do not have the cluster's data since a restore.
)

// Certificates, secrets and upgrades.
const (
	CodeCertificateExpiry  Code = "certificate-expiry"  // A certificate has expired, is overdue, or is not valid yet.
	CodeRenewal            Code = "renewal"             // Certificates cannot be renewed.
	CodeRenewalWaiting     Code = "renewal-waiting"     // The server waits for another before it renews its certificates.
	CodeSharedSecrets      Code = "shared-secrets"      // A profile's secret is not on every server yet.
	CodeEncryptionKeys     Code = "encryption-keys"     // The keys that encrypt Secrets cannot be changed.
	CodeUpgrade            Code = "upgrade"             // The node cannot take part in the cluster's upgrade.
	CodeUpgradeHalted      Code = "upgrade-halted"      // The cluster's upgrade has halted.
	CodeUpgradeUncommitted Code = "upgrade-uncommitted" // A minor upgrade waits for `keelson upgrade commit`.
	CodeCommitTakenBack    Code = "commit-taken-back"   // An upgrade's commit broke the server, and was taken back.
	CodeBuildRejected      Code = "build-rejected"      // A new build failed its trial, and was given up.
	CodeBuildUnusable      Code = "build-unusable"      // The installed binary cannot be tried.
)

// Stacks.
const (
	CodeStackFailed    Code = "stack-failed"    // A stack cannot be rendered or applied.
	CodeStackContested Code = "stack-contested" // Another program keeps changing a stack's objects.
	CodeStackImage     Code = "stack-image"     // A node cannot pull an image that a stack's pod needs.
	CodePatchUnused    Code = "patch-unused"    // A patch matches no object of its stack.
)

// Node settings, and commands from other hosts.
const (
	CodeNodeSettings         Code = "node-settings"           // The node cannot fetch its node settings, or a server cannot hand them out.
	CodeNodeSettingInvalid   Code = "node-setting-invalid"    // A NodeSetting has a fault, so its nodes keep what they have.
	CodeNodeSettingTakenBack Code = "node-setting-taken-back" // A change of a NodeSetting broke the node, and was taken back.
	CodeNodeSettingHalted    Code = "node-setting-halted"     // A change of a NodeSetting broke a node, and goes to no other.
	CodeNodeReport           Code = "node-report"             // The node cannot put its problems on its Node.
	CodeForbidden            Code = "forbidden"               // The caller is not known, or RBAC does not allow the command.
	CodeNotConnected         Code = "not-connected"           // The command's node has no channel to this server.
	CodeCommandGone          Code = "command-gone"            // The node no longer has the command's process.
)

// Only from `keelson status --cluster`, which also lists each node's own problems.
const (
	CodeAPIDown             Code = "api-down"              // The API does not answer, or is not ready.
	CodeNodeDown            Code = "node-down"             // A node has gone silent.
	CodeNodeNotReady        Code = "node-not-ready"        // A node's kubelet says that it is not ready.
	CodeCordoned            Code = "cordoned"              // A node takes no new pods.
	CodeReplicasMissing     Code = "replicas-missing"      // A workload's pods cannot be created.
	CodeJobFailed           Code = "job-failed"            // A Job has failed for good, and its CronJob has not succeeded since.
	CodeCrashLoop           Code = "crash-loop"            // A container keeps exiting.
	CodeOutOfMemory         Code = "out-of-memory"         // A container keeps being killed for lack of memory.
	CodePodCannotStart      Code = "pod-cannot-start"      // A pod lacks a volume, a Secret, a ConfigMap or its network.
	CodeUnschedulable       Code = "unschedulable"         // No node can take a pod.
	CodePodNotReady         Code = "pod-not-ready"         // A pod has not been ready for two minutes.
	CodePodFailed           Code = "pod-failed"            // A pod without a controller has failed.
	CodePodStuck            Code = "pod-stuck"             // A deleted pod has not gone away.
	CodePodsStarting        Code = "pods-starting"         // Some pods are not ready yet, and nothing is known to be wrong with them.
	CodeClaimPending        Code = "claim-pending"         // A claim gets no volume.
	CodeClaimStranded       Code = "claim-stranded"        // A claim's volume is lost, or is on a node that the cluster no longer has.
	CodeLoadBalancerPending Code = "load-balancer-pending" // A LoadBalancer Service gets no address.
)

// Refusals of a join, and of other requests to a server.
const (
	CodeJoinSettings       Code = "join-settings"       // The keys `server` and `token` do not fit each other or the node.
	CodeVersionSkew        Code = "version-skew"        // The joining node's Kubernetes is too far from the cluster's.
	CodeTokenCluster       Code = "token-cluster"       // The token is for another cluster.
	CodeTokenExpired       Code = "token-expired"       // The token has expired.
	CodeTokenNeeded        Code = "token-needed"        // The request needs a token.
	CodeTokenRevoked       Code = "token-revoked"       // The token was revoked.
	CodeTokenRole          Code = "token-role"          // The token is for the other role.
	CodeTokenUnknown       Code = "token-unknown"       // The cluster does not know the token.
	CodeTokenUsed          Code = "token-used"          // Another server has joined with the token.
	CodeNameTaken          Code = "name-taken"          // Another node has the name.
	CodeAddressTaken       Code = "address-taken"       // Another node has the address.
	CodeVIPTaken           Code = "vip-taken"           // A floating address is the address of a node.
	CodeAlreadyJoined      Code = "already-joined"      // The node has joined under another name or role.
	CodeRemovalUnderWay    Code = "removal-under-way"   // The cluster is still removing a node of that name or address.
	CodeBeingRemoved       Code = "being-removed"       // The node is being removed.
	CodeUnknownNode        Code = "unknown-node"        // The cluster does not know the node's key.
	CodeNotAServer         Code = "not-a-server"        // An agent has asked for what only a server gets.
	CodeNotAdmin           Code = "not-admin"           // The request needs an administrator's certificate.
	CodeLearnerEvicted     Code = "learner-evicted"     // The joining server stalled, and was taken out of etcd.
	CodeCertificateRefused Code = "certificate-refused" // A certificate was not issued, or was refused for its dates.
	CodeLinkUnknown        Code = "link-unknown"        // The cluster does not know the dashboard's sign-in link.
	CodeLinkUsed           Code = "link-used"           // The sign-in link has been used.
	CodeLinkExpired        Code = "link-expired"        // The sign-in link has expired.
	CodeLinkRevoked        Code = "link-revoked"        // The sign-in link was revoked.
	CodeSignInExpired      Code = "sign-in-expired"     // The sign-in has expired.
	CodeSignInRevoked      Code = "sign-in-revoked"     // The sign-in was revoked.
	CodeSignedOut          Code = "signed-out"          // The browser is not signed in.
	CodeBadRequest         Code = "bad-request"         // The request cannot be read, or asks for something impossible.
	CodeTooLarge           Code = "too-large"           // The request is too large.
	CodeTooManyRequests    Code = "too-many-requests"   // The address has sent too many requests.
	CodeBusy               Code = "busy"                // The server is sending too many downloads.
	CodeStarting           Code = "starting"            // The server is starting, or waits for etcd's quorum.
	CodeUnavailable        Code = "unavailable"         // The server cannot answer now, and may later.
)

// Only from `keelson diagnose`, `keelson status --cluster` and `keelson fleet`.
const (
	CodeUnhealthy    Code = "unhealthy"     // A component is not healthy.
	CodeWaiting      Code = "waiting"       // The node's start waits for something.
	CodeSnapshotOld  Code = "snapshot-old"  // There is no recent snapshot.
	CodeSlowDisk     Code = "slow-disk"     // etcd waits too long for its disk.
	CodeClockDrift   Code = "clock-drift"   // The servers' clocks differ.
	CodeOtherCluster Code = "other-cluster" // A server with another cluster's data calls etcd.
	CodeDiskWasFull  Code = "disk-was-full" // A write has failed on a full disk.
	CodeInotifyLimit Code = "inotify-limit" // The host has run out of inotify instances or watches.
	CodeImageMissing Code = "image-missing" // An image could not be pulled or found.
	CodePodAddresses Code = "pod-addresses" // The node has no pod address left.
	CodeComponent    Code = "component"     // A component of a fleet's host is not healthy.
	CodeDiagnose     Code = "diagnose"      // `keelson diagnose` failed on a fleet's host.
)
