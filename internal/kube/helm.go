package kube

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Helm keeps each revision of a release in a Secret, whose labels say how far that has come.

const (
	fluxHelmRelease = "Flux HelmRelease"
	// maxRelease bounds what a Secret may unpack to.
	maxRelease = 32 << 20
)

var secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

// HelmReleaseOf returns the release that an object's annotations name, or the zero value.
func HelmReleaseOf(annotations map[string]string) types.NamespacedName {
	return types.NamespacedName{Namespace: annotations["meta.helm.sh/release-namespace"], Name: annotations["meta.helm.sh/release-name"]}
}

// FluxRelease returns the HelmRelease that installed a TWD, or the zero value.
func FluxRelease(twd incident.Object) (release types.NamespacedName) {
	if path, found := strings.CutPrefix(twd.Release, fluxHelmRelease+" "); found {
		release.Namespace, release.Name, _ = strings.Cut(path, "/")
	}
	return release
}

// FindRevision tries each place where a TWD's release may have its Secrets: its own namespace, and by Flux's default that of the HelmRelease.
// It returns the first revision that read finds, or else the zero one with every error.
func FindRevision(release types.NamespacedName, twd incident.Object, read func(types.NamespacedName) (Revision, error)) (Revision, error) {
	var errs []error
	for _, namespace := range slices.Compact([]string{release.Namespace, cmp.Or(FluxRelease(twd).Namespace, release.Namespace)}) {
		r, err := read(types.NamespacedName{Namespace: namespace, Name: release.Name})
		if err == nil && r.Number > 0 {
			return r, nil
		}
		errs = append(errs, err)
	}
	return Revision{}, errors.Join(errs...)
}

// Revision is one of a Helm release.
type Revision struct {
	// Number is zero if the release has none.
	Number  int
	Created time.Time
	// Stored names the release in the namespace of its Secrets.
	Stored types.NamespacedName

	secret, status string
	// listed is the resource version of the listing that it was the latest in.
	listed string
}

// Deployed reports that Helm has made all of the revision's objects, as far as it knows.
func (r Revision) Deployed() bool { return r.status == "deployed" }

// Installing reports that Helm is at work on an install, an upgrade or a rollback.
func (r Revision) Installing() bool { return strings.HasPrefix(r.status, "pending-") }

// Uninstalling reports that Helm is deleting the objects, or waits for them to go.
func (r Revision) Uninstalling() bool { return r.status == "uninstalling" }

func revisionOf(secret *metav1.PartialObjectMetadata) Revision {
	number, _ := strconv.Atoi(secret.Labels["version"]) // Without one it is not Helm's.
	stored := types.NamespacedName{Namespace: secret.Namespace, Name: secret.Labels["name"]}
	return Revision{Number: number, Created: secret.CreationTimestamp.Time, Stored: stored, secret: secret.Name, status: secret.Labels["status"]}
}

func revisionsOf(release types.NamespacedName) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: labels.Set{"owner": "helm", "name": release.Name}.String()}
}

// LatestRevision reads only the Secrets' metadata, but needs the right to list them.
func (c *Cluster) LatestRevision(ctx context.Context, release types.NamespacedName) (latest Revision, err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	list, err := c.metadata.Resource(secrets).Namespace(release.Namespace).List(ctx, revisionsOf(release))
	if err != nil {
		return latest, fmt.Errorf("list the revisions of Helm release %s: %w", release, err)
	}
	for i := range list.Items {
		if r := revisionOf(&list.Items[i]); r.Number > latest.Number {
			latest = r
		}
	}
	latest.listed = list.ResourceVersion
	return latest, nil
}

// FirstRevision needs no right to list. An install after an uninstall makes it anew, unless the history was kept.
func (c *Cluster) FirstRevision(ctx context.Context, release types.NamespacedName) (Revision, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	secret, err := c.metadata.Resource(secrets).Namespace(release.Namespace).Get(ctx, "sh.helm.release.v1."+release.Name+".v1", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Revision{}, nil
	} else if err != nil {
		return Revision{}, fmt.Errorf("read Helm release %s: %w", release, err)
	}
	return revisionOf(secret), nil
}

// AwaitRelease returns once a release has changed since LatestRevision gave latest, or ctx has ended.
func (c *Cluster) AwaitRelease(ctx context.Context, latest Revision) error {
	release := latest.Stored
	options := revisionsOf(release)
	options.ResourceVersion = latest.listed
	changes, err := c.metadata.Resource(secrets).Namespace(release.Namespace).Watch(ctx, options)
	if err != nil {
		return fmt.Errorf("watch Helm release %s: %w", release, err)
	}
	defer changes.Stop()
	<-changes.ResultChan()
	return nil
}

// RevisionHas reports whether an object is among those of a revision.
func (c *Cluster) RevisionHas(ctx context.Context, r Revision, o incident.Object) (bool, error) {
	release := r.Stored
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	secret, err := c.Typed.CoreV1().Secrets(release.Namespace).Get(ctx, r.secret, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("read Helm release %s: %w", release, err)
	}
	objects, err := manifestOf(secret.Data["release"])
	if err != nil {
		return false, nil // Helm cannot read it either. The error could quote a secret.
	}
	return slices.ContainsFunc(objects, func(m metav1.PartialObjectMetadata) bool {
		return m.Kind == o.Kind && m.Name == o.Name && (m.Namespace == "" || m.Namespace == o.Namespace)
	}), nil
}

func manifestOf(stored []byte) (objects []metav1.PartialObjectMetadata, err error) {
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(stored)))
	if err != nil {
		return nil, err
	}
	var release struct{ Manifest string }
	if err := json.NewDecoder(io.LimitReader(unpacked, maxRelease)).Decode(&release); err != nil {
		return nil, err
	}
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(release.Manifest)); ; {
		var object metav1.PartialObjectMetadata
		if err := documents.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}
