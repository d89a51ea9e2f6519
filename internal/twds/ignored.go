package twds

import (
	"fmt"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/deletion"
	"github.com/pinwatch/pinwatch/internal/kube"
)

const (
	drainKey = "teardown.drainTimeout"

	controllerDeletes = "the worker controller tears this object down, and force-deletes its versions"
	observeHoldsNone  = "observe mode holds no deletion"
	guardInstead      = "to keep pinned runs from being stranded, gate the deletion with pinwatch check --strict or guard.deny"
)

// Ignored is a setting that does nothing.
type Ignored struct {
	// Reason is why pinwatch will leave the deletion alone.
	Reason deletion.Reason
	// Cause and Fix are clauses.
	Cause, Fix string
}

func ignored(reason deletion.Reason, setting, because, fix string) Ignored {
	return Ignored{Reason: reason, Cause: fmt.Sprintf("%s has no effect: %s", setting, because), Fix: fix}
}

// IgnoredEverywhere returns the configured settings that do nothing for any TWD.
func IgnoredEverywhere(cfg config.Teardown) []Ignored {
	if cfg.Mode != config.Observe || cfg.DrainTimeout == 0 {
		return nil
	}
	return []Ignored{ignored(deletion.ObserveMode, drainKey, observeHoldsNone, "set teardown.mode to enforce, or remove the key")}
}

// IgnoredFor returns the other settings that do nothing for one TWD. An object
// that is being migrated has none: its workers live on, whatever is set.
func IgnoredFor(t *kube.TWD, cfg config.Teardown) []Ignored {
	if t.Migrating() {
		return nil
	}
	const drainAnnotation, skipAnnotation = "the annotation " + kube.DrainAnnotation, "the annotation " + kube.TeardownAnnotation
	// Bad values are reported as malformed.
	skipped, _ := t.Skipped()
	annotated, _ := t.DrainTimeout(0)
	drains := t.Drain == "" && cfg.DrainTimeout > 0 && cfg.Mode == config.Enforce

	var all []Ignored
	switch {
	case t.Controllers() && annotated > 0:
		all = append(all, ignored(deletion.Controller, drainAnnotation, controllerDeletes+" with no drain", "remove it; "+guardInstead))
	case t.Controllers() && drains:
		all = append(all, ignored(deletion.Controller, drainKey, controllerDeletes+" with no drain",
			"remove the key, or annotate the object "+kube.DrainAnnotation+"=0s; "+guardInstead))
	case annotated > 0 && cfg.Mode == config.Observe:
		all = append(all, ignored(deletion.ObserveMode, drainAnnotation, observeHoldsNone, "set teardown.mode to enforce, or remove it"))
	case annotated > 0 && skipped:
		all = append(all, ignored(deletion.Annotated, drainAnnotation, skipAnnotation+" asks for no teardown", "remove one of the two"))
	}
	if t.Controllers() && skipped {
		all = append(all, ignored(deletion.Controller, skipAnnotation, controllerDeletes+" anyway", "remove it; "+guardInstead))
	}
	return all
}
