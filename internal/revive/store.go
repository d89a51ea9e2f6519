// Package revive keeps the pod template of each worker version, and makes of it
// a Deployment that runs a lost build again.
//
// A template can hold literal secrets, so it is stored in a Secret, and nothing
// of it is ever logged.
package revive

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

const (
	recordKind = "pod-template"
	// versionLabel holds a hash of the version, so that `rescue revive` reads no other's Secret.
	versionLabel = "pinwatch.dev/version"

	// format is the version of the Secrets that this build writes, and the newest that it reads.
	format      = 1
	formatKey   = "format"
	recordKey   = "record.json"
	templateKey = "template.json"
	// startKey and drainedKey are added to a stored template, and go when that is replaced.
	startKey   = "start.json"
	drainedKey = "drained"

	pageSize = 100
)

// record says whose a template is. Its JSON is stored.
type record struct {
	incident.DeploymentRef
	BuildID string `json:"build_id"`
	// Child is the name of the Deployment that the template came from. A version can have several.
	Child string `json:"k8s_name"`
	Hash  string `json:"template_hash"`
	// Labels are the child's own that a stand-in keeps, as a selector would spell them.
	Labels string `json:"k8s_labels,omitempty"`
	// Owner is the UID of the child's TWD, and Created when the child was made, in Unix seconds.
	// Only a lifeboat needs them, and they are kept only while that is on.
	Owner   string `json:"k8s_owner,omitempty"`
	Created int64  `json:"k8s_created,omitempty"`
}

func (r record) version() incident.Version {
	return incident.Version{Deployment: r.Deployment, BuildID: r.BuildID}
}

// isSameChild reports whether two records are of the same pods.
func (r record) isSameChild(o record) bool { return r.Hash == o.Hash && r.Created == o.Created }

// secretName takes in the tenant, so that a TWD which names another's
// deployment cannot overwrite that one's template.
func (r record) secretName() string {
	return "pinwatch-" + recordKind + "-" + digest(r.K8sNamespace, r.Child, r.Address, r.Namespace, r.Deployment, r.BuildID)
}

func versionHash(v incident.Version) string { return digest(v.Deployment, v.BuildID) }

// digest is long enough that nobody can pick names that collide with another's.
func digest(parts ...string) string {
	encoded, _ := json.Marshal(parts) // Strings always encode.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// store is the templates' Secrets in the state namespace.
type store struct{ secrets coreclient.SecretInterface }

// each visits the Secrets of one version, or all if it is nil, a page at a time.
func (s store) each(ctx context.Context, v *incident.Version, visit func(*corev1.Secret)) error {
	options := metav1.ListOptions{LabelSelector: ledger.KindLabel + "=" + recordKind, Limit: pageSize}
	if v != nil {
		options.LabelSelector += "," + versionLabel + "=" + versionHash(*v)
	}
	if err := kube.EachListed(ctx, s.secrets.List, options, 3*kube.CallTimeout, visit); err != nil {
		return fmt.Errorf("list the kept pod templates: %w", err)
	}
	return nil
}

// put stores a template, unless its Secret exists and cannot be read.
func (s store) put(ctx context.Context, r record, template []byte) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:   r.secretName(),
			Labels: map[string]string{ledger.KindLabel: recordKind, versionLabel: versionHash(r.version())},
		},
		Data: map[string][]byte{formatKey: []byte(strconv.Itoa(format)), recordKey: encoded, templateKey: template},
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	if _, err = s.secrets.Create(ctx, secret, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		var stored *corev1.Secret
		if stored, err = s.read(ctx, secret.Name); err == nil {
			if old, _ := decode(stored); old.isSameChild(r) && stored.Data[startKey] != nil {
				secret.Data[startKey] = stored.Data[startKey]
			}
			stored.Data = secret.Data
			_, err = s.secrets.Update(ctx, stored, metav1.UpdateOptions{})
		}
	}
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", secret.Name, err)
	}
	return nil
}

// add writes one more key to a template's Secret, unless that holds another record by now.
func (s store) add(ctx context.Context, r record, key string, value []byte) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	stored, err := s.read(ctx, r.secretName())
	if err == nil {
		if now, _ := decode(stored); now != r {
			return nil
		}
		stored.Data[key] = value
		_, err = s.secrets.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", r.secretName(), err)
	}
	return nil
}

// delete removes a readable Secret. Deleting an absent one succeeds.
func (s store) delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	stored, err := s.read(ctx, name)
	if err == nil {
		err = s.secrets.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(stored.ResourceVersion))
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete Secret %s: %w", name, err)
	}
	return nil
}

func (s store) read(ctx context.Context, name string) (*corev1.Secret, error) {
	stored, err := s.secrets.Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		_, err = decode(stored)
	}
	return stored, err
}

// decode reads a Secret's record. Its errors quote nothing of the content.
func decode(secret *corev1.Secret) (record, error) {
	var r record
	version, err := strconv.Atoi(string(secret.Data[formatKey]))
	switch {
	case err == nil && version > format:
		return r, fmt.Errorf("the format of Secret %s, %d, is newer than this pinwatch reads (%d): upgrade pinwatch", secret.Name, version, format)
	case err != nil, version < 1, json.Unmarshal(secret.Data[recordKey], &r) != nil, r.secretName() != secret.Name:
		return r, corrupt(secret.Name)
	}
	return r, nil
}

func corrupt(secret string) error {
	return fmt.Errorf("the pod template in Secret %s is corrupt: repair or delete it", secret)
}
