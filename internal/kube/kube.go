// Package kube connects to Kubernetes, and reads and patches the worker
// controller's objects. Unstructured objects stop here.
package kube

import (
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/pinwatch/pinwatch/config"
)

const (
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

	// PodNamespaceVariable is set by the chart in the daemon's pod, where kubectl exec can run commands.
	PodNamespaceVariable = "PINWATCH_POD_NAMESPACE"

	// DefaultStateNamespace holds the ledger when nothing else names a namespace.
	DefaultStateNamespace = "pinwatch"
)

// Cluster is a connection to one API server.
type Cluster struct {
	Typed   kubernetes.Interface
	Dynamic dynamic.Interface
	Config  *rest.Config

	metadata metadata.Interface
}

// Connect follows kubectl's rules: the given file, else KUBECONFIG, else
// ~/.kube/config, else the pod's service account. It makes no call.
func Connect(kubeconfig, context string) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	restConfig, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no Kubernetes cluster is configured: pass --kubeconfig, set KUBECONFIG, or run in a pod")
	} else if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	restConfig.UserAgent = "pinwatch/" + config.BuildVersion()
	restConfig.QPS, restConfig.Burst = 100, 200
	// The old kinds answer every request with a deprecation warning.
	restConfig.WarningHandler = rest.NoWarnings{}
	cluster := &Cluster{Config: restConfig}
	if cluster.Typed, err = kubernetes.NewForConfig(restConfig); err == nil {
		cluster.Dynamic, err = dynamic.NewForConfig(restConfig)
	}
	if err == nil {
		cluster.metadata, err = metadata.NewForConfig(restConfig)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	return cluster, nil
}

// StateNamespace returns the given namespace, else the pod's own, else the default.
func StateNamespace(given string) string {
	if given != "" {
		return given
	}
	if own, err := os.ReadFile(podNamespaceFile); err == nil && len(own) > 0 {
		return strings.TrimSpace(string(own))
	}
	return DefaultStateNamespace
}

// StateFlags returns the flags that a command needs to find the ledger in a namespace.
func StateFlags(namespace string) []string {
	if namespace == DefaultStateNamespace {
		return nil
	}
	return []string{"--state-namespace", namespace}
}
