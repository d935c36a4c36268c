// Command keelson is upstream Kubernetes in one file.
package main

import "keelson.dev/keelson/pkg/cli"

func main() {
	cli.Main(cli.Stock())
}
