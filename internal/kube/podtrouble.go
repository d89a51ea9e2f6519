package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Unschedulable is the reason of a pod that fits on no node.
const Unschedulable = corev1.PodReasonUnschedulable

// lastingReasons are those for a container's wait that seldom end by themselves.
var lastingReasons = []string{
	"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff",
}

// PodTrouble is why a pod does not run. It holds only what Kubernetes says: what a container says may hold a secret.
type PodTrouble struct {
	// Reason is one word, and Detail a clause that names the pod. Both are empty for a pod that runs.
	Reason, Detail string
}

// Lasting reports whether the trouble seldom ends by itself. For an unschedulable pod, an autoscaler may be adding a node.
func (t PodTrouble) Lasting() bool { return slices.Contains(lastingReasons, t.Reason) }

// TroubleOf says why a pod does not run.
func TroubleOf(pod corev1.Pod) PodTrouble {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return PodTrouble{Unschedulable, "pod " + pod.Name + " cannot be scheduled: " + c.Message}
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil {
			// A pull swings between these two, which must not be news each time.
			reason := strings.Replace(w.Reason, "ErrImagePull", "ImagePullBackOff", 1)
			detail := fmt.Sprintf("container %s of pod %s waits with %s", c.Name, pod.Name, reason)
			if strings.Contains(reason, "Image") {
				detail += ", as its image " + c.Image + " cannot be pulled"
			}
			return PodTrouble{reason, detail}
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return PodTrouble{string(pod.Status.Phase), fmt.Sprintf("pod %s is %s", pod.Name, pod.Status.Phase)}
	}
	return PodTrouble{}
}

// SomePods returns a few of the pods that a selector finds.
func (c *Cluster) SomePods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	pods, err := c.Typed.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector, Limit: 20})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}
