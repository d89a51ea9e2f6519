package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// configVariable is set by the chart in the daemon's pod, so that a command which is run there needs no flags.
const configVariable = "PINWATCH_CONFIG"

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
	return kube.StateNamespace(cmp.Or(configured, os.Getenv(kube.PodNamespaceVariable)))
}

// place is where the commands that this one prints have to work.
func (k *kubeFlags) place() advice.Place {
	given := func(flag, value string) []string {
		if value == "" {
			return nil
		}
		return []string{flag, value}
	}
	return advice.Place{
		PodNamespace: os.Getenv(kube.PodNamespaceVariable),
		ClusterFlags: append(given("--kubeconfig", k.kubeconfig), given("--context", k.context)...),
		StateFlags:   given("--state-namespace", k.stateNamespace),
	}
}
