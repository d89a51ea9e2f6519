package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/ledger"
)

// listRecords reads a table of the ledger in namespace. problems describes the records that it
// could not decode, and a daemon that is not at work. It is never nil.
func listRecords[T any](cmd *cobra.Command, cluster *kube.Cluster, namespace string, table *ledger.Table[T]) (records map[string]T, problems []string, err error) {
	ctx := cmd.Context()
	records, bad, err := table.List(ctx)
	if err == nil && len(records)+len(bad) == 0 {
		err = checkStateNamespace(ctx, cluster, namespace)
	}
	if err != nil {
		return nil, nil, err
	}
	problems = []string{}
	for _, record := range bad {
		problems = append(problems, record.Error())
	}
	if err := checkDaemon(cmd, cluster, namespace); err != nil {
		problems = append(problems, err.Error())
	}
	return records, problems, nil
}

// incompleteList is the error of a list that has these problems, or nil if it has none.
func incompleteList(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("the list is incomplete:\n%s", strings.Join(problems, "\n"))
}

// checkStateNamespace keeps a mistyped namespace from passing for a clean ledger.
// Someone who may not read namespaces gets the benefit of the doubt.
func checkStateNamespace(ctx context.Context, cluster *kube.Cluster, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if _, err := cluster.Typed.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no Kubernetes namespace %q; pass pinwatch's own with --state-namespace", namespace)
	}
	return nil
}
