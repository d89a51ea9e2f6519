package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
	"github.com/pinwatch/pinwatch/internal/text"
)

// checkDaemon keeps a ledger that nobody writes from passing for a clean one.
func checkDaemon(cmd *cobra.Command, cluster *kube.Cluster, namespace string) error {
	err := kube.CheckDaemon(cmd.Context(), cluster.Typed.CoordinationV1().Leases(namespace))
	if !errors.Is(err, kube.ErrNoLease) {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), kube.CallTimeout)
	defer cancel()
	// `pinwatch release` leaves its record with no daemon.
	byDaemon := metav1.ListOptions{LabelSelector: ledger.KindLabel + "," + ledger.KindLabel + "!=release", Limit: 1}
	records, err := cluster.Typed.CoreV1().ConfigMaps(namespace).List(ctx, byDaemon)
	switch {
	case err != nil:
		return fmt.Errorf("list the ledger: %w", err)
	case len(records.Items) == 0:
		return fmt.Errorf("no daemon has ever run in the Kubernetes namespace %q: check --state-namespace and --context. With no daemon, use pinwatch scan", namespace)
	}
	cmd.PrintErrln("pinwatch: warning: a daemon has written this ledger, but keeps no Lease in", text.Terminal(namespace)+": check that it still runs, and may write Leases")
	return nil
}
