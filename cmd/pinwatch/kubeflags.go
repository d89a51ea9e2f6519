package main

import (
	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/kube"
)

// kubeFlags choose a cluster, and the namespace of the ledger in it.
type kubeFlags struct {
	kubeconfig, context, stateNamespace string
}

func (k *kubeFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig file (default: KUBECONFIG, ~/.kube/config, or in-cluster)")
	flags.StringVar(&k.context, "context", "", "kubeconfig context")
	flags.StringVar(&k.stateNamespace, "state-namespace", "", `Kubernetes namespace of the ledger (default: the pod's own, else "pinwatch")`)
}

func (k *kubeFlags) connect() (*kube.Cluster, error) {
	return kube.Connect(k.kubeconfig, k.context)
}

// ledgerNamespace prefers the flag to the configured namespace, which may be empty.
func (k *kubeFlags) ledgerNamespace(configured string) string {
	if k.stateNamespace != "" {
		return k.stateNamespace
	}
	return kube.StateNamespace(configured)
}
