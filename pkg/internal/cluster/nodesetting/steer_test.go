package nodesetting

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// site is a cluster whose nodes take one round to fetch their settings, and one to try them. A revision that starts with "bad" breaks them.
type site struct {
	rollout
	off map[string]bool
}

func newSite(names string) *site {
	contents, _ := store.Decode(nil)
	s := &site{rollout{contents, map[string]setting{}, map[string]target{}, time.Unix(1.8e9, 0)}, map[string]bool{}}
	for name := range strings.FieldsSeq(names) {
		role := map[byte]clusterinfo.Role{'s': clusterinfo.Server, 'a': clusterinfo.Agent}[name[0]]
		s.Nodes[name], s.targets[name] = store.Node{Name: name, KeyID: name, Role: role}, target{labels.Set{"role": string(role)}, true}
	}
	return s
}

func (s *site) put(name, revision, selector string, batch int) {
	parsed, _ := labels.Parse(selector)
	s.settings[name] = setting{NodeSetting: config.NodeSetting{Name: name, Revision: revision}, selector: parsed, batch: batch}
}

// round returns the nodes that have fetched something.
func (s *site) round() (fetched []string) {
	for name, one := range s.settings {
		s.NodeSettings[store.SettingKey(name, one.Revision)] = []byte("sealed")
	}
	s.step()
	s.now = s.now.Add(20 * time.Second)
	for _, name := range slices.Sorted(maps.Keys(s.Assignments)) {
		switch a := s.Assignments[name]; {
		case s.off[name]:
		case !maps.Equal(a.Given, a.Wanted):
			a.Given, a.Failure, fetched = a.Wanted, "", append(fetched, name)
			s.Assignments[name] = a
		case strings.Contains(fmt.Sprint(a.Given), ":bad"):
			a.Failure = "the kubelet keeps exiting"
			s.Assignments[name] = a
		default:
			a.Has = a.Given
			s.Assignments[name] = a
		}
	}
	return fetched
}

func (s *site) expect(t *testing.T, turns, name, state string) {
	t.Helper()
	var all []string
	for range 60 {
		if fetched := s.round(); len(fetched) > 0 {
			all = append(all, strings.Join(fetched, "+"))
		}
	}
	p := s.progressOf(name)
	if got := strings.TrimSpace(fmt.Sprintf("%s %d/%d %s", p.Phase, p.Updated, p.Nodes, p.Message)); strings.Join(all, " ") != turns || got != state {
		t.Errorf("the turns were %q and the state is %q; want %q and %q", strings.Join(all, " "), got, turns, state)
	}
}

func TestOneNodeFirstThenBatchesAndServersAlone(t *testing.T) {
	s := newSite("s1 s2 a1 a2 a3 a4")
	s.put("all", "r1", "", 3)
	s.expect(t, "a1 a2+a3+a4 s1 s2", "all", "Done 6/6")
	s.put("all", "r1", "role=server", 3)
	s.expect(t, "a1+a2+a3 a4", "all", "Done 2/2")
	delete(s.settings, "all")
	if s.expect(t, "s1 s2", "all", "Done 0/0"); len(s.NodeSettings) != 0 {
		t.Errorf("revisions with secrets are left: %v", s.NodeSettings)
	}
}

func TestABadRevisionReachesOneNode(t *testing.T) {
	s := newSite("s1 a1 a2")
	s.put("all", "r1", "", 5)
	s.expect(t, "a1 a2+s1", "all", "Done 3/3")
	s.put("all", "bad", "", 5)
	const halted = "Halted 0/3 a1 has taken it back: the kubelet keeps exiting"
	s.expect(t, "a1", "all", halted)
	// Another setting goes on, also to that node, and does not bring the bad revision with it.
	s.put("other", "r1", "", 5)
	s.expect(t, "a1 a2+s1", "other", "Done 3/3")
	s.expect(t, "", "all", halted)
	s.put("all", "r2", "", 5)
	s.expect(t, "a1 a2+s1", "all", "Done 3/3")
}

func TestAFaultOrAMissingNodeWithdrawsNothing(t *testing.T) {
	s := newSite("a1 a2")
	s.put("all", "r1", "", 1)
	s.expect(t, "a1 a2", "all", "Done 2/2")
	delete(s.targets, "a2")
	s.expect(t, "", "all", "Done 2/2")
	s.settings["all"] = setting{fault: errors.New("no Secret")}
	s.expect(t, "", "all", "Invalid 2/2 no Secret")
}

func TestANodeThatIsOffHoldsUpNobody(t *testing.T) {
	s := newSite("a1 a2 a3")
	s.off["a1"] = true
	s.put("all", "r1", "", 1)
	s.expect(t, "a2 a3", "all", "Progressing 2/3 a1 does not answer")
	// When it is back, it is spared a revision that has broken another meanwhile.
	s.put("all", "bad", "", 1)
	s.expect(t, "a2", "all", "Halted 0/3 a2 has taken it back: the kubelet keeps exiting")
	s.off["a1"] = false
	s.expect(t, "", "all", "Halted 0/3 a2 has taken it back: the kubelet keeps exiting")
}

func TestANodeCannotClaimASettingOfOthers(t *testing.T) {
	s := newSite("s1 a1")
	s.put("secret", "r1", "role=server", 1)
	s.put("all", "bad", "", 1)
	for range 20 {
		a := s.AssignmentOf(s.Nodes["a1"])
		a.Has = clusterinfo.Revisions{"secret": "r1"}
		s.Assignments["a1"] = a
		if s.round(); s.Assignments["a1"].Wanted["secret"] != "" {
			t.Fatal("the agent is given the servers' setting")
		}
	}
}

func TestRandomEditsEndWithEveryNodeAsSelected(t *testing.T) {
	for seed := range uint64(200) {
		random, s := rand.New(rand.NewPCG(seed, 1)), newSite("s1 s2 s3 a1 a2 a3 a4")
		selectors := []string{"", "role=server", "role=agent"}
		for i := range 40 {
			if name := fmt.Sprint("n", random.IntN(3)); random.IntN(4) == 0 {
				s.put(name, fmt.Sprint([]string{"r", "r", "bad"}[random.IntN(3)], i), selectors[random.IntN(3)], 1+random.IntN(3))
			} else if random.IntN(10) == 0 {
				delete(s.settings, name)
			}
			s.round()
			for node, a := range s.Assignments {
				for name, revision := range a.Wanted {
					if s.NodeSettings[store.SettingKey(name, revision)] == nil {
						t.Fatalf("seed %d: %s is to have %s@%s, which is not stored", seed, node, name, revision)
					}
				}
			}
		}
		for name := range s.settings {
			s.put(name, "last", selectors[random.IntN(3)], 2)
		}
		for range 100 {
			s.round()
		}
		for _, name := range []string{"n0", "n1", "n2"} {
			if p := s.progressOf(name); p.Phase != done {
				t.Fatalf("seed %d: %s ends as %+v, with %+v", seed, name, p, s.Assignments)
			}
		}
	}
}

func TestOnlySecretsForSigningInAreRead(t *testing.T) {
	docker := func(text string) corev1.Secret {
		return corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(text)}}
	}
	basic := map[string][]byte{"username": []byte("u"), "password": []byte("p")}
	for _, tc := range []struct {
		secret corev1.Secret
		want   string
	}{
		{corev1.Secret{Type: corev1.SecretTypeBasicAuth, Data: basic}, "u p <nil>"},
		{corev1.Secret{Type: corev1.SecretTypeOpaque, Data: basic}, "has the type Opaque"},
		{docker(`{"auths": {"https://index.docker.io/v1/": {"username": "u", "password": "p"}}}`), "u p <nil>"},
		{docker(`{"auths": {"docker.io": {"auth": "dTpwOnE="}}}`), "u p:q <nil>"},
		{docker(`{"auths": {"other.test": {"auth": "dTpw"}}}`), "no user and password for docker.io"},
	} {
		if got := fmt.Sprintln(credentialsIn(&tc.secret, "docker.io")); !strings.Contains(got, tc.want) {
			t.Errorf("got %q, want %q", got, tc.want)
		}
	}
}
