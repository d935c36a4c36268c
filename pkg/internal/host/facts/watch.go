package facts

import (
	"errors"
	"net/netip"
	"reflect"
)

// Watcher notices when the host loses one of the node's addresses or gets different DNS servers, as can happen with DHCP. The zero
// value is ready for use.
type Watcher struct {
	// reported is the state that Changed last returned true for.
	reported *networkState
}

type networkState struct {
	addresses []Address
	resolver  Resolver
}

// Changed compares the host with the facts that the node was planned with. It returns true once for each change.
func (w *Watcher) Changed(planned Facts, own []netip.Addr, resolvConf string) (bool, error) {
	network, networkErr := ReadNetwork()
	resolver, resolverErr := ReadResolver("/", resolvConf)
	if err := errors.Join(networkErr, resolverErr); err != nil {
		return false, err
	}
	now := &networkState{network.Addresses, resolver}
	asPlanned := reflect.DeepEqual(resolver, planned.Resolver)
	for _, addr := range own {
		was, _ := planned.Network.Lookup(addr)
		is, _ := network.Lookup(addr)
		asPlanned = asPlanned && is == was
	}
	switch known := reflect.DeepEqual(now, w.reported); {
	case asPlanned && (w.reported == nil || known):
		w.reported = nil
	case !known:
		w.reported = now
		return true, nil
	}
	return false, nil
}
