package cli

import "keelson.dev/keelson/pkg/internal/ops/operation"

// ToolSet is a group of operations. Name returns a DNS label, and Register calls AddOperation for each.
type ToolSet = operation.ToolSet

// Registrar takes the operations of a ToolSet.
type Registrar = operation.Registrar

// Tier is how much harm an operation can do. Its zero value is refused.
type Tier = operation.Tier

const (
	// TierRead changes nothing.
	TierRead = operation.Read
	// TierOperate changes what can be changed back. MCP clients get it with `mcp --allow operate`.
	TierOperate = operation.Operate
	// TierDestructive loses something. Its command asks first, and MCP clients get it with `mcp --allow destructive`.
	TierDestructive = operation.Destructive
)

// NodeOperation is the body of an operation. In is a struct of strings, booleans, numbers and lists of strings.
// A field's json tag names it, and makes it optional with omitempty; its jsonschema tag describes it.
type NodeOperation[In any] = operation.Func[In]

// NodeEnv gives an operation Out for its output, and a Clientset that acts as whoever asked for it.
type NodeEnv = operation.Env

// NodeResult says what the operator should do Next, and has the Warnings that did not stop the operation.
type NodeResult = operation.Result

// AddOperation registers an operation under a name that is a DNS label. The description starts with a verb.
// It is no method of Registrar, because those cannot have type parameters.
func AddOperation[In any](r *Registrar, name, description string, tier Tier, run NodeOperation[In]) {
	operation.Add(r, name, description, tier, run)
}
