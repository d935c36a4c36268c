package cis

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// This file holds the building blocks of the controls. A control fails if its evidence cannot be read.

type look = func(context.Context, audit.Env) audit.Verdict

const useProfile = "set `profile: cis` in a server's config"

func verdict(result audit.Result, format string, args ...any) audit.Verdict {
	return audit.Verdict{Result: result, Detail: fmt.Sprintf(format, args...)}
}

func holds(ok bool, format string, args ...any) audit.Verdict {
	if ok {
		return verdict(audit.Pass, format, args...)
	}
	return verdict(audit.Fail, format, args...)
}

func unseen(err error) audit.Verdict { return verdict(audit.Fail, "%v", err) }

// all passes if every part passes. Otherwise it returns the first verdict that is not a pass.
func all(looks ...look) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		var details []string
		for _, each := range looks {
			found := each(ctx, env)
			if found.Result != audit.Pass {
				return found
			}
			details = append(details, found.Detail)
		}
		return verdict(audit.Pass, "%s", strings.Join(details, "; "))
	}
}

// onServers makes checks not apply to an agent.
func onServers(checks ...audit.Check) []audit.Check {
	for i, check := range checks {
		checks[i].Run = func(ctx context.Context, env audit.Env) audit.Verdict {
			if !env.Server {
				return verdict(audit.NotApplicable, "this node is an agent")
			}
			return check.Run(ctx, env)
		}
	}
	return checks
}

func control(id, title, fix string, run look) audit.Check {
	return audit.Check{ID: id, Title: title, Fix: fix, Run: run}
}

// judgement builds a control that only the cluster's owner can decide. It shows the evidence for that decision.
func judgement(id, title, fix string, evidence look) audit.Check {
	return control(id, title, fix, func(ctx context.Context, env audit.Env) audit.Verdict {
		return verdict(audit.Manual, "%s", evidence(ctx, env).Detail)
	})
}

// running is a component's process.
type running struct {
	audit.Process
	name string
	// environment is set for etcd, which also reads each of its flags from a variable.
	environment []string
}

func isDisabled(env audit.Env, program string) bool {
	name := map[string]string{component.KubeProxy: clusterinfo.KubeProxy, component.Scheduler: clusterinfo.Scheduler}[program]
	l := layout.New(env.Layout.DataDir)
	settings := nodestate.Installed(l).WithDefaults(nodestate.LoadView(l).Settings)
	return name != "" && slices.Contains(strings.Split(settings["disable"], ","), name)
}

func of(program string, judge func(context.Context, running) audit.Verdict) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		process, err := env.Process(program)
		if err != nil && isDisabled(env, program) {
			return verdict(audit.NotApplicable, "%s is disabled, and does not run", program)
		} else if err != nil {
			return unseen(err)
		}
		r := running{Process: process, name: program}
		if program == component.Etcd {
			content, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", r.PID))
			if r.environment = strings.Split(string(content), "\x00"); err != nil {
				return unseen(err)
			} else if path, evidence := r.flag("config-file", ""); path != "" {
				return verdict(audit.Fail, "%s, and then goes by none of its flags", evidence)
			}
		}
		return judge(ctx, r)
	}
}

// values returns every value that is given for a flag, in any spelling that the components accept.
func (r running) values(flag string) (found []string) {
	for i, arg := range r.Args {
		name, value, valued := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !strings.HasPrefix(arg, "-") || strings.ReplaceAll(name, "_", "-") != flag {
			continue
		}
		if !valued && i+1 < len(r.Args) && !strings.HasPrefix(r.Args[i+1], "-") {
			value = r.Args[i+1]
		} else if !valued {
			value = "true"
		}
		found = append(found, value)
	}
	return found
}

// flag returns a flag's effective value, or else the component's default, and the evidence for it.
func (r running) flag(name, fallback string) (value, evidence string) {
	if given := r.values(name); len(given) > 0 {
		return given[len(given)-1], fmt.Sprintf("%s runs with --%s=%s", r.name, name, given[len(given)-1])
	}
	variable := "ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "="
	for _, entry := range r.environment {
		if value, found := strings.CutPrefix(entry, variable); found && value != "" {
			return value, fmt.Sprintf("%s runs with %s", r.name, entry)
		}
	}
	if fallback != "" {
		return fallback, fmt.Sprintf("%s runs without --%s, which means %s", r.name, name, fallback)
	}
	return "", fmt.Sprintf("%s runs without --%s", r.name, name)
}

// items returns all values of a flag that accumulates.
func (r running) items(name string) []string {
	return strings.FieldsFunc(strings.Join(r.values(name), ","), func(c rune) bool { return c == ',' || c == ' ' })
}

// inside returns the path of a file as the process sees it.
func (r running) inside(path string) string {
	return filepath.Join("/proc", strconv.Itoa(r.PID), "root", path)
}

func (r running) read(path string) ([]byte, error) {
	content, err := readlimit.File(r.inside(path), 16<<20)
	if err != nil {
		return nil, fmt.Errorf("%s has no file %s", r.name, path)
	}
	return content, nil
}

// pem checks that a path leads to a certificate or key.
func (r running) pem(path, evidence string) audit.Verdict {
	if path == "" {
		return verdict(audit.Fail, "%s", evidence)
	}
	content, err := r.read(path)
	if block, _ := pem.Decode(content); err != nil || block == nil {
		return verdict(audit.Fail, "%s, which holds no certificate or key", evidence)
	}
	return verdict(audit.Pass, "%s", evidence)
}

func flagIs(program, name, fallback string, good func(string) bool) look {
	return of(program, func(_ context.Context, r running) audit.Verdict {
		value, evidence := r.flag(name, fallback)
		return holds(good(value), "%s", evidence)
	})
}

// configuredAs is like flagIs, for a component that ignores the flag when it has --config, and uses a key of that file instead.
func configuredAs(program, flag, key, fallback string, good func(string) bool) look {
	return of(program, func(_ context.Context, r running) audit.Verdict {
		value, evidence := r.flag(flag, fallback)
		if path, _ := r.flag("config", ""); path != "" {
			var config map[string]any
			if _, err := r.config("config", &config); err != nil {
				return unseen(err)
			} else if value = fallback; config[key] != nil && config[key] != "" {
				value = fmt.Sprint(config[key])
			}
			evidence = fmt.Sprintf("by %s, %s is %s", path, key, value)
		}
		return holds(good(value), "%s", evidence)
	})
}

func is(want bool) func(string) bool {
	return func(text string) bool { value, err := strconv.ParseBool(text); return err == nil && value == want }
}

func atLeast(least int) func(string) bool {
	return func(text string) bool { value, err := strconv.Atoi(text); return err == nil && value >= least }
}

func isLocal(address string) bool {
	return strings.HasPrefix(address, "127.") || address == "::1" || strings.HasPrefix(address, "[::1]")
}

func anything(string) bool { return true }

func namesPEM(program string, flags ...string) look {
	var looks []look
	for _, name := range flags {
		looks = append(looks, of(program, func(_ context.Context, r running) audit.Verdict { return r.pem(r.flag(name, "")) }))
	}
	return all(looks...)
}

// argument is a control on a component's command line, which the engine gets right unless the user says otherwise.
func argument(id, title, program, flag string, run look) audit.Check {
	key := map[string]string{
		component.APIServer: "apiServer", component.ControllerManager: "controllerManager", component.Scheduler: "scheduler",
		component.Etcd: "etcd", component.Kubelet: "kubelet", component.KubeProxy: "kubeProxy",
	}[program]
	return control(id, title, fmt.Sprintf("take --%s out of %s.extraArgs if it is there, and run `keelson reload`, which also restores changed files", flag, key), run)
}

// withProfile marks a control that the default profile does not meet.
func withProfile(check audit.Check) audit.Check {
	check.Fix = useProfile + "; " + check.Fix
	return check
}

// handshake connects to a port of this host, and sends nothing.
func handshake(ctx context.Context, address string, config *tls.Config) (tls.ConnectionState, error) {
	config.InsecureSkipVerify = true
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState(), nil
}

// onlyStrongCiphers offers a port only the weak ciphers, and passes if the port refuses them.
func onlyStrongCiphers(ctx context.Context, address string) audit.Verdict {
	if _, err := handshake(ctx, address, new(tls.Config)); err != nil {
		return unseen(err)
	}
	weak := &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS12}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if !slices.Contains(strongCiphers(), suite.Name) {
			weak.CipherSuites = append(weak.CipherSuites, suite.ID)
		}
	}
	if state, err := handshake(ctx, address, weak); err == nil {
		return verdict(audit.Fail, "%s accepts %s", address, tls.CipherSuiteName(state.CipherSuite))
	}
	return verdict(audit.Pass, "%s refuses a client that offers only weaker ciphers", address)
}

// few formats a list of names, and shortens it if it is long.
func few(names []string) string {
	const shown = 8
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 {
		return "none"
	} else if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
