package retry

// Wake ends a loop's wait early. Signals that pile up wake it once.
type Wake chan struct{}

// NewWake returns one that has not been signalled.
func NewWake() Wake { return make(Wake, 1) }

// Signal never blocks.
func (w Wake) Signal() {
	select {
	case w <- struct{}{}:
	default:
	}
}
