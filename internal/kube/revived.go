package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddressVariable tells a worker where Temporal is.
const AddressVariable = "TEMPORAL_ADDRESS"

// ListLabelled returns the Deployments that a label selector finds, in a namespace or in all.
func (c *Cluster) ListLabelled(ctx context.Context, namespace, selector string) ([]appsv1.Deployment, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	list, err := c.Typed.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("list the Deployments labelled %s: %w", selector, err)
	}
	return list.Items, nil
}
