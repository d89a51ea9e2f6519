package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

const fieldManager = "pinwatch"

// metadataPatch is a merge patch. The UID and resource version act as preconditions.
type metadataPatch struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Finalizers      *[]string          `json:"finalizers,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// SetFinalizer adds or removes one finalizer. It fails with a conflict if the
// object changed since m was read, and so never erases another's entry.
func (c *Cluster) SetFinalizer(ctx context.Context, m *Meta, finalizer string, present bool) error {
	finalizers := slices.DeleteFunc(append([]string{}, m.Finalizers...), func(f string) bool { return f == finalizer })
	if present {
		finalizers = append(finalizers, finalizer)
	}
	return c.patch(ctx, m, metadataPatch{UID: m.UID, ResourceVersion: m.ResourceVersion, Finalizers: &finalizers})
}

// RemoveFinalizer removes one finalizer from the object as it is now, unless
// another object has taken its name.
func (c *Cluster) RemoveFinalizer(ctx context.Context, m *Meta, finalizer string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		u, err := c.get(ctx, m.Kind, m.Namespace, m.Name)
		if u == nil {
			return err
		}
		now := decodeMeta(m.Kind, u, nil)
		if now.UID != m.UID || !now.Has(finalizer) {
			return nil
		}
		return c.SetFinalizer(ctx, &now, finalizer, false)
	})
}

// RemoveControllerFinalizer takes the worker controller's finalizer off an object, unless another object has taken its name.
// The patch tests the UID and the entry, since the controller changes the list unguarded. A dry run shows whether pinwatch may.
func (c *Cluster) RemoveControllerFinalizer(ctx context.Context, m *Meta, dryRun bool) error {
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return retry.OnError(retry.DefaultRetry, apierrors.IsInvalid, func() error {
		u, err := c.get(ctx, m.Kind, m.Namespace, m.Name)
		if u == nil || u.GetUID() != m.UID || !slices.Contains(u.GetFinalizers(), ControllerFinalizer) {
			return err
		}
		entry := fmt.Sprintf("/metadata/finalizers/%d", slices.Index(u.GetFinalizers(), ControllerFinalizer))
		return c.send(ctx, m, types.JSONPatchType, JSONPatch(
			Operation{"test", "/metadata/uid", string(m.UID)}, Operation{"test", entry, ControllerFinalizer}, Operation{Op: "remove", Path: entry},
		), options)
	})
}

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

// JSONPatch encodes one.
func JSONPatch(operations ...Operation) []byte {
	patch, _ := json.Marshal(operations) // Strings always encode.
	return patch
}

// IsRefusal reports that the API server, or a policy, will not take a write as it is.
func IsRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// Annotate sets one annotation, or removes it if value is empty.
func (c *Cluster) Annotate(ctx context.Context, m *Meta, key, value string) error {
	annotations := map[string]*string{key: nil}
	if value != "" {
		annotations[key] = &value
	}
	return c.patch(ctx, m, metadataPatch{UID: m.UID, Annotations: annotations})
}

func (c *Cluster) patch(ctx context.Context, m *Meta, change metadataPatch) error {
	body, err := json.Marshal(map[string]metadataPatch{"metadata": change})
	if err != nil {
		return err
	}
	return c.send(ctx, m, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
}

// send succeeds if the object is gone.
func (c *Cluster) send(ctx context.Context, m *Meta, kind types.PatchType, body []byte, options metav1.PatchOptions) error {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	_, err := c.Dynamic.Resource(m.Kind.Resource()).Namespace(m.Namespace).Patch(ctx, m.Name, kind, body, options)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("patch %s %s/%s: %w", m.Kind, m.Namespace, m.Name, err)
	}
	return nil
}
