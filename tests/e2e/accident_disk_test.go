package e2e

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestAccidentsFillTheDisk(t *testing.T) {
	accident(t)
	for name, mount := range map[string]func(host){
		"ext4":  func(h host) { newDisk(h) },
		"tmpfs": func(h host) { h.Sh("mkdir -p " + dataDir + "; mount -t tmpfs -o size=1500m tmpfs " + dataDir) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.Patience *= 2
			mount(h)
			h.configure("  kubelet: {config: {evictionPressureTransitionPeriod: 5s}}\n")
			h.StartServer()
			h.AwaitHealthy()
			h.importShell()
			etcd := h.Status().Component("etcd").PID
			// The kubelet evicts no pod of this priority, so it takes every block that comes free.
			h.apply(claim("greedy", "ReadWriteOnce") + `---
{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {priorityClassName: system-node-critical, terminationGracePeriodSeconds: 1,
  volumes: [{name: data, persistentVolumeClaim: {claimName: greedy}}], containers: [{name: app, image: "` + shellImage + `",
    command: [sh, -c, "while :; do cat /dev/zero >>/data/file 2>/dev/null; sleep 0.1; done"], volumeMounts: [{name: data, mountPath: /data}]}]}}`)
			h.Eventually("the disk to be full", func() error {
				// ext4 may leave a few blocks that no file can get.
				free, err := strconv.Atoi(strings.TrimSpace(h.Sh("df --output=avail -k " + dataDir + " | tail -n 1")))
				return expect(err == nil && free < 1024, "%d KiB are free (%v)", free, err)
			})

			h.try("etcd takes writes past the end of a segment of its log", func(h host) {
				for i := range 80 {
					h.Pipe(make([]byte, 1<<20), "keelson", "etcdctl", "put", "/filler")
					if i%20 == 19 {
						h.Sh(`keelson etcdctl compact --physical "$(keelson etcdctl del /filler -w fields | sed -n 's/"Revision" : //p')"`)
					}
					time.Sleep(250 * time.Millisecond)
				}
				h.mark("full")
				h.Equal("etcd's process", h.Status().Component("etcd").PID, etcd)
			})
			h.try("status names the disk and the claim", func(h host) {
				h.says("the disk of "+dataDir, "the claim default/greedy", "short of disk space")
				h.Equal("healthy", h.Status().Healthy, false)
			})
			h.try("etcd starts again after a write that was torn", func(h host) {
				h.signal("STOP", etcd)
				segments, err := filepath.Glob(h.Path(dataDir + "/etcd/member/wal/*.wal"))
				h.Must(err)
				tearNextWrite(h, segments[len(segments)-1])
				h.end("KILL", etcd)
				h.Prints("", "keelson", "kubectl", "label", "--overwrite", "configmap", "mark-full", "written=again")
				h.Contains(h.Sh("cat /var/log/keelson/etcd.log"), `"msg":"repaired"`)
			})
			h.step("deleting the claim frees it", func(h host) {
				h.Kubectl("delete", "pod/greedy", "pvc/greedy", "--timeout", h.Patience.String())
				h.awaitGone("pv")
				h.AwaitHealthy()
				h.awaitNo("disk-full")
				h.hasMarks("full")
			})
		})
	}
}

// tearNextWrite ends a segment of etcd's log with the length of a record, and nothing of the record.
func tearNextWrite(h host, segment string) {
	file, err := os.OpenFile(segment, os.O_RDWR, 0)
	h.Must(err)
	defer file.Close()
	for offset, frame := int64(0), make([]byte, 8); ; {
		_, err := file.ReadAt(frame, offset)
		h.Must(err)
		length := binary.LittleEndian.Uint64(frame)
		if length == 0 {
			_, err := file.WriteAt(binary.LittleEndian.AppendUint64(nil, 4096), offset)
			h.Must(err)
			return
		}
		offset += 8 + int64(length<<8>>8) + int64(length>>56&7) // the top byte has the padding
	}
}
