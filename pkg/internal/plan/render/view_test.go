package render_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/apis/apiserver/load"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authorization/cel"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

// The API server's own loader, validation and matcher judge the file.
func TestTombstonesLockOutTheirNodesAndNoOthers(t *testing.T) {
	in, compiler := rendertest.Server(t, t.TempDir()), cel.NewDefaultCompiler()
	keyID := func(i int) string { return fmt.Sprintf("%032x", i) }
	for i := range 1001 {
		in.View.Tombstones = append(in.View.Tombstones, keyID(i))
	}
	plan, err := in.Plan()
	must(t, err)
	dir := filepath.Join(in.Layout.K8sConfigDir, "authorization")
	must(t, os.MkdirAll(dir, 0o700))
	for _, file := range plan.Files {
		if filepath.Dir(file.Path) == dir {
			must(t, os.WriteFile(file.Path, file.Content, 0o600))
		}
	}
	config, err := load.LoadFromFile(filepath.Join(dir, "config.yaml"))
	must(t, err)
	must(t, validation.ValidateAuthorizationConfiguration(compiler, nil, config, sets.New("Webhook", "Node", "RBAC"), sets.New("Webhook")).ToAggregate())

	var order []string
	var matchers []*cel.CELMatcher
	for _, authorizer := range config.Authorizers {
		order = append(order, string(authorizer.Type))
		if hook := authorizer.Webhook; hook != nil && hook.FailurePolicy == "Deny" {
			matcher, errs := validation.ValidateAndCompileMatchConditions(compiler, hook.MatchConditions)
			must(t, errs.ToAggregate())
			matchers = append(matchers, matcher)
		}
	}
	if !slices.Equal(order, []string{"Webhook", "Webhook", "Node", "RBAC"}) {
		t.Errorf("the authorizers are %s", order)
	}
	matches := func(groups []string) bool {
		return slices.ContainsFunc(matchers, func(matcher *cel.CELMatcher) bool {
			match, err := matcher.Eval(t.Context(), &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{Groups: groups}})
			must(t, err)
			return match
		})
	}
	for key, removed := range map[int]bool{0: true, 999: true, 1000: true, 1001: false} {
		for _, id := range render.IdentitiesOf("a", keyID(key), in.Node.Addresses).All() {
			if id.Client && matches(append(id.Groups, "system:authenticated")) != removed {
				t.Errorf("%+v: want it locked out: %t", id, removed)
			}
		}
	}
	if matches(nil) {
		t.Error("a user with no groups is locked out")
	}
}
