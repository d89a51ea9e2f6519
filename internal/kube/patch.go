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

// Annotate sets one annotation, or removes it if value is empty.
func (c *Cluster) Annotate(ctx context.Context, m *Meta, key, value string) error {
	annotations := map[string]*string{key: nil}
	if value != "" {
		annotations[key] = &value
	}
	return c.patch(ctx, m, metadataPatch{UID: m.UID, Annotations: annotations})
}

// patch succeeds if the object is gone.
func (c *Cluster) patch(ctx context.Context, m *Meta, change metadataPatch) error {
	body, err := json.Marshal(map[string]metadataPatch{"metadata": change})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	_, err = c.Dynamic.Resource(m.Kind.Resource()).Namespace(m.Namespace).
		Patch(ctx, m.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("patch %s %s/%s: %w", m.Kind, m.Namespace, m.Name, err)
	}
	return nil
}
