package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// Kind is a kind of Kubernetes object.
type Kind struct {
	Name string
	GVR  schema.GroupVersionResource
}

func newKind(group, version, name string) Kind {
	return Kind{name, schema.GroupVersionResource{Group: group, Version: version, Resource: strings.ToLower(name) + "s"}}
}

// The worker controller's kinds, before and after their rename, and the built-in kinds that tests handle.
var (
	TemporalWorkerDeploymentKind = newKind("temporal.io", "v1alpha1", "TemporalWorkerDeployment")
	TemporalConnectionKind       = newKind("temporal.io", "v1alpha1", "TemporalConnection")
	WorkerDeploymentKind         = newKind("temporal.io", "v1alpha1", "WorkerDeployment")
	ConnectionKind               = newKind("temporal.io", "v1alpha1", "Connection")

	OldKinds = []Kind{TemporalWorkerDeploymentKind, TemporalConnectionKind}
	NewKinds = []Kind{WorkerDeploymentKind, ConnectionKind}
	AllKinds = slices.Concat(OldKinds, NewKinds)

	DeploymentKind = newKind("apps", "v1", "Deployment")
	SecretKind     = newKind("", "v1", "Secret")
	ConfigMapKind  = newKind("", "v1", "ConfigMap")
	NamespaceKind  = newKind("", "v1", "Namespace")
	CRDKind        = newKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
)

// CRD returns the kind's CustomResourceDefinition in a cluster.
func (c *Cluster) CRD(t T, kind Kind) Object {
	return c.Object(t, CRDKind, "", kind.GVR.GroupResource().String())
}

// InstallCRDs adds kinds to a cluster from NewCluster, and waits until they are served.
func (c *Cluster) InstallCRDs(t T, kinds ...Kind) {
	t.Helper()
	must(t, c.installCRDs(kinds), "install CRDs")
}

// RemoveCRDs deletes kinds from a cluster from NewCluster, with their objects, and waits until they are gone.
func (c *Cluster) RemoveCRDs(t T, kinds ...Kind) {
	t.Helper()
	for _, kind := range kinds {
		c.CRD(t, kind).Delete()
	}
	for _, kind := range kinds {
		c.CRD(t, kind).WaitGone()
	}
}

func (c *Cluster) installCRDs(kinds []Kind) error {
	for _, kind := range kinds {
		crd, err := loadCRD(kind)
		if err != nil {
			return err
		}
		if _, err := c.Dynamic.Resource(CRDKind.GVR).Create(Context(), crd, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("create the CRD of %s: %w", kind.Name, err)
		}
	}
	for _, kind := range kinds {
		if err := retry(Timeout, func() error { return c.serves(kind) }); err != nil {
			return err
		}
	}
	return c.restartManager()
}

func (c *Cluster) serves(kind Kind) error {
	_, lists, err := c.Client.Discovery().ServerGroupsAndResources()
	if err != nil {
		return err
	}
	for _, list := range lists {
		if list.GroupVersion == kind.GVR.GroupVersion().String() &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == kind.GVR.Resource }) {
			_, err := c.Dynamic.Resource(kind.GVR).List(Context(), metav1.ListOptions{Limit: 1})
			return err
		}
	}
	return fmt.Errorf("%s is not served", kind.Name)
}

const smallCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.temporal.io}
spec:
  group: temporal.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// loadCRD returns a CRD that accepts anything or, if PINWATCH_TEST_CRDS names a folder, the
// controller's own from there. A relative path starts at the module's root.
func loadCRD(kind Kind) (*unstructured.Unstructured, error) {
	crd := &unstructured.Unstructured{}
	dir := os.Getenv("PINWATCH_TEST_CRDS")
	if dir == "" {
		return crd, yaml.Unmarshal(fmt.Appendf(nil, smallCRD, kind.Name, kind.GVR.Resource), crd)
	}
	if !filepath.IsAbs(dir) {
		root, err := moduleRoot()
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(root, dir)
	}
	release := "v1.8.1"
	if slices.Contains(OldKinds, kind) {
		release = "v1.5.2" // later releases refuse to create the old kinds
	}
	data, err := os.ReadFile(filepath.Join(dir, release, kind.GVR.Resource+".yaml"))
	if err != nil {
		return nil, fmt.Errorf("PINWATCH_TEST_CRDS: %w", err)
	}
	if err := yaml.Unmarshal(data, crd); err != nil {
		return nil, err
	}
	if kind == TemporalWorkerDeploymentKind || kind == WorkerDeploymentKind {
		err = allowDeploymentName(crd)
	}
	return crd, err
}

// allowDeploymentName adds the one field that a fork of the controller has, which would else be pruned.
func allowDeploymentName(crd *unstructured.Unstructured) error {
	versions, _, err := unstructured.NestedSlice(crd.Object, "spec", "versions")
	if err != nil {
		return err
	}
	for _, version := range versions {
		if err := unstructured.SetNestedField(version.(map[string]any), "string", "schema", "openAPIV3Schema",
			"properties", "spec", "properties", "workerOptions", "properties", "workerDeploymentName", "type"); err != nil {
			return err
		}
	}
	return unstructured.SetNestedSlice(crd.Object, versions, "spec", "versions")
}
