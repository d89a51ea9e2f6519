package advice

import (
	"slices"
	"strconv"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

func kubectl(namespace string, words ...string) string {
	return text.Shell(slices.Concat([]string{"kubectl", "--namespace", namespace}, words)...)
}

func deleteDeployments(namespace string, which []string) string {
	return kubectl(namespace, slices.Concat([]string{"delete", "deployments", "--ignore-not-found"}, which)...)
}

// MuteIncident stops an incident's reminders for a while.
func MuteIncident(id string, place Place) string {
	line := place.Command("ack", id, "--for", "4h", "--reason", "on it")
	if place.PodNamespace != "" {
		line += ` --author "$USER"` // Kubernetes would name the pod's ServiceAccount.
	}
	return line
}

// RemoveLifeboat deletes the objects that a selector finds. It leaves the ServiceAccounts, which a reinstall may have adopted.
func RemoveLifeboat(namespace, selector string) string {
	return kubectl(namespace, "delete", "deployments,secrets,configmaps", "--selector", selector)
}

// InspectObject is for a TWD that does not go. The resource includes its group.
func InspectObject(resource string, o incident.Object) incident.Command {
	return incident.Command{Purpose: "See the object's finalizers and Events", Line: kubectl(o.Namespace, "describe", resource, o.Name)}
}

// StopWorkers deletes the named Deployments, or with no names those that the selector finds.
func StopWorkers(namespace string, names []string, selector string) incident.Command {
	if len(names) == 0 {
		names = []string{"--selector", selector}
	}
	return incident.Command{Purpose: "Stop the workers (this strands any pinned runs that they still serve)", Line: deleteDeployments(namespace, names)}
}

// ReleaseAll is for what enforce mode has left to a daemon in observe mode.
func ReleaseAll(stateNamespace string) incident.Command {
	return incident.Command{Purpose: "Remove them", Line: text.Shell("pinwatch", "release", "--state-namespace", stateNamespace)}
}

// ReleaseNamespace is for finalizers that the daemon has failed to remove.
func ReleaseNamespace(stateNamespace, namespace string) incident.Command {
	return incident.Command{
		Purpose: "Remove pinwatch's finalizers, with rights of your own",
		Line:    text.Shell("pinwatch", "release", "--state-namespace", stateNamespace, "--k8s-namespace", namespace),
	}
}

// GiveUpTeardown deletes the ConfigMap that holds a teardown's record.
func GiveUpTeardown(stateNamespace, configMap string) incident.Command {
	return incident.Command{Purpose: "Or give the teardown up, leaving Temporal as it is", Line: kubectl(stateNamespace, "delete", "configmap", configMap)}
}

// RepeatHelmRevision repairs a release that lacks an object. helm install would refuse the name, and helm upgrade needs the chart.
func RepeatHelmRevision(namespace, release string, revision int) incident.Command {
	return incident.Command{
		Purpose: "Have Helm make what the release lacks, from the revision that it already has",
		Line:    text.Shell("helm", "rollback", "--namespace", namespace, release, strconv.Itoa(revision)),
	}
}

// ForceFluxRelease does the same for a release of Flux's.
func ForceFluxRelease(namespace, name string) incident.Command {
	return incident.Command{
		Purpose: "Have Flux make what the release lacks",
		Line:    text.Shell("flux", "reconcile", "helmrelease", "--namespace", namespace, name, "--force"),
	}
}

// ApplyAgain repairs an install of which pinwatch has no record.
func ApplyAgain() incident.Command {
	return incident.Command{Purpose: "Apply it again; with Helm, use helm upgrade"}
}
