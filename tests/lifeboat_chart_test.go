package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// rightsOnlyForLifeboats is what pinwatch may do in no watched namespace with the lifeboat off.
var rightsOnlyForLifeboats = []authorizationv1.ResourceAttributes{
	{Verb: "create", Group: "apps", Resource: "deployments"}, {Verb: "delete", Group: "apps", Resource: "deployments"},
	{Verb: "update", Group: "apps", Resource: "deployments", Subresource: "scale"},
	{Verb: "create", Resource: "secrets"}, {Verb: "delete", Resource: "secrets"},
	{Verb: "create", Resource: "configmaps"}, {Verb: "delete", Resource: "configmaps"},
	{Verb: "create", Resource: "serviceaccounts"}, {Verb: "delete", Resource: "serviceaccounts"}, {Verb: "patch", Resource: "serviceaccounts"},
	{Verb: "patch", Group: "apps", Resource: "deployments"}, {Verb: "list", Resource: "secrets"}, {Verb: "watch", Resource: "secrets"},
	{Verb: "patch", Group: "temporal.io", Resource: "workerdeployments"}, {Verb: "patch", Group: "temporal.io", Resource: "connections"},
	{Verb: "get", Resource: "namespaces"},
}

// waitLifeboatRights waits until the API server gives the chart's ServiceAccount all of those rights in a namespace, or none.
func waitLifeboatRights(t *testing.T, f *harness.Fixture, namespace string, want bool) {
	t.Helper()
	for _, right := range rightsOnlyForLifeboats {
		right.Namespace = namespace
		harness.Eventually(t, fmt.Sprintf("%+v to be %t", right, want), func() bool {
			review, err := f.Cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(harness.Context(), &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + f.StateNamespace + ":pinwatch", ResourceAttributes: &right},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			return review.Status.Allowed == want
		})
	}
}

func TestChartGivesTheLifeboatsRightsOnlyWhileAndWhereItIsOn(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	covered, dropped := harness.New(t, harness.WithTemporal(f.Temporal)).Namespace, harness.New(t, harness.WithTemporal(f.Temporal)).Namespace
	watch := func(other string) string {
		return fmt.Sprintf("config: {kubernetes: {namespaces: [%s, %s]}}", f.Namespace, other)
	}
	release := f.InstallChart(watch(dropped))
	waitLifeboatRights(t, f, f.Namespace, false)

	// The hook releases the dropped namespace under the old list, which lacks the lifeboat's.
	release.Upgrade(watch(covered), fmt.Sprintf("config: {lifeboat: {enabled: true, namespaces: [%s]}}", covered))
	assert.Len(t, release.Hooks, 1)
	waitLifeboatRights(t, f, covered, true)
	for _, elsewhere := range []string{f.Namespace, dropped, metav1.NamespaceAll} {
		waitLifeboatRights(t, f, elsewhere, false)
	}

	release.Upgrade(watch(covered))
	waitLifeboatRights(t, f, covered, false)
}
