package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strings"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// dashboard sets an idle server whose dashboard nobody has opened beside one without it, and then its pages beside kubectl.
func dashboard(build *rig.Build, o options) error {
	const memory, allowed = "supervisor, MiB PSS", 5
	with, without := &figures{title: "dashboard"}, &figures{title: "without"}
	for n := range o.rounds {
		for f, spec := range map[*figures]string{with: "", without: "  dashboard: {address: 'off'}\n"} {
			progress("round %d of %d: %s", n+1, o.rounds, f.title)
			ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
			err := withServer(ctx, build, spec, func(c *cluster) error {
				time.Sleep(o.settle)
				u, err := readUsage(c.server)
				if f.add(memory, u.byName["keelson"]); err != nil || f != with || n+1 < o.rounds {
					return err
				}
				return c.timePages(ctx, with, without)
			})
			if cancel(); err != nil {
				return err
			}
		}
	}
	return printTable([]*figures{with, without}, map[string]target{memory: {ratio: 1 + math.Floor(100*allowed/without.median(memory))/100}})
}

// timePages gives each page a new sign-in, for which nothing has been read yet.
func (c *cluster) timePages(ctx context.Context, pages, kubectl *figures) error {
	if err := rig.CreateUnscheduled(ctx, c.api, 5000); err != nil {
		return err
	}
	for range 3 {
		for _, path := range []string{"/", "/workloads", "/objects/pods?text=many-4999"} {
			name := fmt.Sprintf("%s with 5,000 pods, or kubectl get pods -A, ms", path)
			took, err := c.timePage(ctx, path)
			pages.add(name, float64(took.Milliseconds()))
			started := time.Now()
			if err := errors.Join(err, on(ctx, c.server, keelsonOnHost, "kubectl", "get", "pods", "-A")); err != nil {
				return err
			}
			kubectl.add(name, float64(time.Since(started).Milliseconds()))
		}
	}
	return nil
}

func (c *cluster) timePage(ctx context.Context, path string) (took time.Duration, err error) {
	link, linkErr := rig.Output(c.server.Command(ctx, keelsonOnHost, "dashboard"))
	ca, caErr := os.ReadFile(c.server.Path("/etc/kubernetes/pki/ca.crt"))
	jar, jarErr := cookiejar.New(nil)
	if err := errors.Join(linkErr, caErr, jarErr); err != nil {
		return 0, err
	}
	origin, secret, _ := strings.Cut(strings.TrimSpace(link), "/sign-in#")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := http.Client{Jar: jar, Transport: &http.Transport{DialContext: c.server.Dial, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	defer client.CloseIdleConnections()
	key := ""
	send := func(method, path, form string) error {
		request, err := http.NewRequestWithContext(ctx, method, origin+path, strings.NewReader(form))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Origin": {origin}, "Keelson-Key": {key}, "Content-Type": {"application/x-www-form-urlencoded"}}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		key = cmp.Or(key, response.Header.Get("Keelson-Key"))
		body, err := io.ReadAll(response.Body)
		if response.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("%s answers %s: %s", path, response.Status, body)
		}
		return err
	}
	if err := send(http.MethodPost, "/sign-in", url.Values{"link": {secret}}.Encode()); err != nil {
		return 0, err
	}
	started := time.Now()
	err = send(http.MethodGet, path, "")
	return time.Since(started), err
}
