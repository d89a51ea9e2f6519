package harness

// elsewhere is a test under another name, and so with a Temporal server of its own.
type elsewhere struct {
	T
	name string
}

func (e elsewhere) Name() string { return e.name }

// Namesake returns a namespace of the same name on a new server. Pods that start from now on poll there.
func (n *Namespace) Namesake() *Namespace {
	n.t.Helper()
	t := elsewhere{n.t, "namesake of " + n.Name}
	OwnTemporal(t)
	return NewNamedNamespace(t, n.Name)
}
