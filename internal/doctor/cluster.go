package doctor

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/twds"
)

// cluster checks the API server and the CRDs. The kinds are nil if it cannot be reached.
func (d Doctor) cluster(ctx context.Context) (checks []Check, served map[kube.Kind]kube.Served) {
	served, err := d.Cluster.ServedKinds(ctx)
	if err != nil {
		return []Check{{areaCluster, "API server", Failed, err.Error(), "check the kubeconfig and its context, or the pod's network policy"}}, nil
	}
	checks = []Check{{Area: areaCluster, Subject: "API server", Status: OK, Detail: "reached as " + d.identity(ctx)}}
	for _, kind := range kube.TWDKinds {
		twd, hasTWD := served[kind]
		_, hasConnection := served[kind.Partner()]
		check := Check{Area: areaCluster, Subject: "CRDs", Status: OK, Detail: fmt.Sprintf("%s and %s are installed", kind, kind.Partner())}
		switch {
		case !hasTWD:
			continue
		case twd.Deleting:
			check.Status, check.Detail = Warning, fmt.Sprintf("the CRD of %s is being deleted, so its objects get no teardown", kind)
			check.Fix = "if that was not meant, install the CRD again once it has gone"
		case !hasConnection:
			check.Status, check.Detail = Failed, fmt.Sprintf("%s is installed without %s", kind, kind.Partner())
			check.Fix = "install all of the worker controller's CRDs"
		}
		checks = append(checks, check)
	}
	if _, installed := served[kube.NewTWD]; !installed {
		if versions, err := d.Cluster.OtherVersions(ctx); err != nil {
			checks = append(checks, Check{areaCluster, "CRDs", Failed, err.Error(), "check the API server, then run doctor again"})
		} else if len(versions) > 0 {
			problem := twds.OtherVersions(versions)
			checks = append(checks, Check{areaCluster, "CRDs", Failed, problem.Cause, problem.Fix})
		}
	}
	if len(checks) == 1 {
		checks = append(checks, Check{areaCluster, "CRDs", Warning, "no worker deployment kind is installed, so only configured targets are scanned",
			"install temporal-worker-controller; pinwatch notices it without a restart"})
	}
	return checks, served
}

// identity says whose rights are being tested, since a person's are not the daemon's.
func (d Doctor) identity(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	review, err := d.Cluster.Typed.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "a user whom it does not name"
	}
	return review.Status.UserInfo.Username
}

// leader checks that a daemon is at work.
func (d Doctor) leader(ctx context.Context) []Check {
	if !d.Config.LeaderElection {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	lease, err := d.Cluster.Typed.CoordinationV1().Leases(d.StateNamespace).Get(ctx, kube.LeaseName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return []Check{{areaCluster, "daemon", Warning, "cannot read its Lease: " + err.Error(), "grant the rights listed below"}}
	}
	if spec := lease.Spec; err == nil && spec.HolderIdentity != nil && *spec.HolderIdentity != "" &&
		spec.RenewTime != nil && time.Since(spec.RenewTime.Time) < 2*d.Config.LeaseDuration {
		return []Check{{Area: areaCluster, Subject: "daemon", Status: OK, Detail: *spec.HolderIdentity + " leads"}}
	}
	return []Check{{areaCluster, "daemon", Warning, "none holds the Lease in the namespace " + d.StateNamespace,
		"start pinwatch, or read its log; if it runs elsewhere, pass --state-namespace"}}
}
