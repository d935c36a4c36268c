package controller

import "sync"

// Signal is an event inside this process that starts a run of every Loop that lists the Signal. The zero value is ready for use.
type Signal struct {
	listeners sync.Map // its keys are of type chan<- struct{}
}

// Notify wakes every Loop that lists the Signal. It never blocks.
func (s *Signal) Notify() {
	for listener := range s.listeners.Range {
		wake(listener.(chan<- struct{}))
	}
}

func (s *Signal) subscribe(changed chan<- struct{}) (cancel func()) {
	s.listeners.Store(changed, nil)
	return func() { s.listeners.Delete(changed) }
}
