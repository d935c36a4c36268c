// Command demo is the web app of `make run`, and the workload of the end-to-end tests.
//
//	demo                  serve on port 8080
//	demo get URL          print a page
//	demo await URL        print a page, trying until it answers
//	demo greet URL        do that, and then serve
//	demo knock ADDRESS    open a TCP connection, or give up after two seconds
//	demo api PATH         print an answer of the Kubernetes API, as the pod's service account
//	demo cat FILE         print a file
//	demo stamp FILE       add the time to a file, for good, and print that line
//	demo resolve NAME     print a name's addresses
//	demo send ADDRESS     send the input as one UDP datagram
//	demo frame LINK       send the input as one Ethernet frame, which takes NET_RAW
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const timeout = 10 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return serve(ctx)
	} else if len(args) != 2 {
		return errors.New("usage: demo [get URL | await URL | greet URL | knock ADDRESS | api PATH | cat FILE | stamp FILE | resolve NAME | send ADDRESS | frame LINK]")
	}
	switch verb, subject := args[0], args[1]; verb {
	case "get":
		return get(ctx, &http.Client{Timeout: timeout}, subject, "")
	case "await":
		return await(ctx, subject)
	case "greet":
		return errors.Join(await(ctx, subject), serve(ctx))
	case "knock":
		conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", subject)
		if err != nil {
			return err
		}
		return conn.Close()
	case "api":
		return api(ctx, subject)
	case "cat":
		content, err := os.ReadFile(subject)
		fmt.Printf("%s", content)
		return err
	case "stamp":
		return stamp(subject)
	case "resolve":
		addresses, err := net.DefaultResolver.LookupHost(ctx, subject)
		fmt.Println(strings.Join(addresses, " "))
		return err
	case "send":
		return send(ctx, subject)
	case "frame":
		return frame(subject)
	default:
		return fmt.Errorf("unknown command %q", verb)
	}
}

func stamp(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(io.MultiWriter(file, os.Stdout), time.Now().Format(time.RFC3339Nano))
	return errors.Join(err, file.Close())
}

func serve(ctx context.Context) error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: timeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := net.SplitHostPort(r.RemoteAddr)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "Hello from %s, to %s\n", name, client)
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	log.Printf("serving on %s", server.Addr)
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	log.Print("stopped in good order")
	return nil
}

func await(ctx context.Context, url string) error {
	for ctx.Err() == nil {
		// A resolver for each attempt: a shared one would join them all to the first query, which may be
		// lost and takes five seconds to give up.
		dialer := &net.Dialer{Timeout: 500 * time.Millisecond, Resolver: new(net.Resolver)}
		if get(ctx, &http.Client{Timeout: timeout, Transport: &http.Transport{DialContext: dialer.DialContext}}, url, "") == nil {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return ctx.Err()
}

func api(ctx context.Context, path string) error {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	ca, caErr := os.ReadFile(account + "ca.crt")
	token, tokenErr := os.ReadFile(account + "token")
	if err := errors.Join(caErr, tokenErr); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := &http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return get(ctx, client, "https://kubernetes.default.svc"+path, string(token))
}

func get(ctx context.Context, client *http.Client, url, token string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
