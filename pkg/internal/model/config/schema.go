package config

import _ "embed" // for Schema

// Schema is the JSON Schema of a configuration file, for editors. It knows the keys and their shapes, and leaves
// the values to Load. `make generate` writes it.
//
//go:embed schema.json
var Schema string
