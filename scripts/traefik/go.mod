// The ingress stack's CRDs come from this version of Traefik's module. Nothing of it is compiled, so do not run `go mod tidy` here.
module keelson.dev/keelson/scripts/traefik

go 1.26.0

require github.com/traefik/traefik/v3 v3.7.11
