package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
)

// askAPI is curl, as the administrator. It costs an emulated guest far less than kubectl.
const askAPI = "curl -fsSN --cacert /etc/kubernetes/pki/ca.crt --cert /root/admin.pem "

const configMaps = "https://127.0.0.1:6443/api/v1/namespaces/default/configmaps"

type configMap struct {
	Metadata struct{ Name string }
	Data     map[string]string
}

func TestLosingPowerLosesNoWrite(t *testing.T) {
	g := newGuest(t, withAppArmor)
	g.Run(g.copy(release+"/keelson-amd64", "/root"), "service", "install", "--timeout", patience.String())
	g.DeployDemo()
	g.Sh(`sed -n 's/.*client-.*-data: //p' /etc/kubernetes/admin.conf | while read -r part; do echo "$part" | base64 -d; done >/root/admin.pem; sync /root/admin.pem /root`)

	random := rand.New(rand.NewPCG(1, 2))
	acknowledged, cacheLost := map[string]string{}, 0
	for round := 1; round <= 10; round++ {
		g.step(fmt.Sprint("cut ", round), func(g guest) {
			for _, written := range writeUntilCut(g, round, 20+random.IntN(60)) {
				acknowledged[written.Metadata.Name] = written.Data["round"]
			}
			g.boot()
			if g.Exec(nil, "test", "-s", fmt.Sprint("/root/unsynced-", round)).Code != 0 {
				cacheLost++
			}
			g.Prints("ok", "sh", "-c", askAPI+"https://127.0.0.1:6443/readyz")
			var list struct{ Items []configMap }
			g.Must(json.Unmarshal([]byte(g.Sh(askAPI+configMaps)), &list))
			stored := map[string]string{}
			for _, item := range list.Items {
				stored[item.Metadata.Name] = item.Data["round"]
			}
			for name, want := range acknowledged {
				g.Equal("the round of "+name, stored[name], want)
			}
		})
	}
	t.Logf("%d writes were acknowledged; a write without fsync was lost in %d cuts", len(acknowledged), cacheLost)
	if cacheLost == 0 {
		t.Error("no cut has lost the page cache, so this has shown nothing")
	}
	g.awaitUnit()
	g.AwaitDemo()
}

// writeUntilCut kills QEMU while three clients write, once they have had this many answers. It returns all answers.
func writeUntilCut(g guest, round, count int) (written []configMap) {
	ctx, cancel := context.WithCancel(g.T.Context())
	var (
		writers sync.WaitGroup
		mu      sync.Mutex
		enough  = make(chan struct{})
	)
	defer writers.Wait()
	defer cancel()
	body := fmt.Sprintf(`{"metadata":{"generateName":"written-"},"data":{"round":"%d","load":"%s"}}`, round, strings.Repeat("x", 3000))
	for range 3 {
		writer := g.vm.Command(ctx, "sh", "-c", askAPI+`-H 'Content-Type: application/json' -d "$1" '`+configMaps+`?pretty=false&n=[1-100000]'`, "writer", body)
		answers, err := writer.StdoutPipe()
		g.Must(err)
		g.Must(writer.Start())
		writers.Go(func() {
			defer func() { _ = writer.Wait() }() // it loses its connection
			for decoder := json.NewDecoder(answers); ; {
				var answer configMap
				if decoder.Decode(&answer) != nil {
					return
				}
				mu.Lock()
				if written = append(written, answer); len(written) == count {
					close(enough)
				}
				mu.Unlock()
			}
		})
	}
	select {
	case <-enough:
	case <-time.After(patience):
		g.T.Error("the writers have had too few answers")
	}
	g.Sh(fmt.Sprint("echo written >/root/unsynced-", round))
	g.Must(g.vm.Kill())
	writers.Wait()
	return written
}
