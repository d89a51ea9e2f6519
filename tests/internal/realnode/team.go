//go:build e2e && linux

package realnode

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Release is the name of the team's Helm release, and of its WorkerDeployment.
const Release = "crawler"

// TeamSpec describes a team's release.
type TeamSpec struct {
	Strategy Strategy         // default: AllAtOnce
	Deletion harness.Deletion // the stand-in controller's; default: children first
	APIKey   bool             // Temporal wants one, and its Secret is part of the release
	Plain    bool             // a Deployment takes the place of the WorkerDeployment and its Connection
}

// Team is one test's namespaces, with a chart whose worker pods really run and a worker controller.
// Of the Fixture, use only what reads: the rest makes stand-ins for pods.
type Team struct {
	*harness.Fixture
	TWD harness.Object
	// Deployment is the WorkerDeployment's name in Temporal.
	Deployment string

	t        harness.T
	spec     TeamSpec
	registry *harness.Registry
	values   chartValues
}

type chartValues struct {
	Image             string   `json:"image"`
	DockerConfig      string   `json:"dockerConfig"`
	Address           string   `json:"address"`
	TemporalNamespace string   `json:"temporalNamespace"`
	APIKey            string   `json:"apiKey"`
	ServerName        string   `json:"serverName"`
	CA                string   `json:"ca"`
	Strategy          Strategy `json:"strategy"`
	Plain             bool     `json:"plain"`
}

// NewTeam installs nothing yet. It starts the node on first use.
func NewTeam(t harness.T, spec TeamSpec, options ...harness.Option) *Team {
	t.Helper()
	cluster, err := sharedNode()
	require.NoError(t, err)
	f := harness.New(t, append([]harness.Option{harness.WithCluster(cluster)}, options...)...)
	team := &Team{
		Fixture: f, TWD: f.Object(harness.WorkerDeploymentKind, Release), Deployment: f.Namespace + "/" + Release,
		t: t, spec: spec, registry: cluster.NewRegistry(t),
	}
	team.values = chartValues{
		DockerConfig: team.registry.DockerConfig(), TemporalNamespace: f.Temporal.Name, CA: harness.TrustedCA().PEM,
		Strategy: cmp.Or(spec.Strategy, AllAtOnce), Plain: spec.Plain,
	}
	address := f.Temporal.Address
	if spec.APIKey {
		team.values.APIKey, team.values.ServerName = rand.Text(), "temporal.example.com"
		address = harness.NewTemporalProxy(t, harness.ProxySpec{APIKeys: []string{team.values.APIKey}, ServerName: team.values.ServerName}).Address
	}
	team.values.Address = harness.ForPods(t, address)

	if RealController() {
		needRealController(t, cluster)
	} else {
		runStandIn(t, f, cmp.Or(spec.Deletion, harness.ChildrenFirst))
	}
	t.Cleanup(team.leave)
	return team
}

func showLogs(t harness.T) bool { return t.Failed() || os.Getenv("PINWATCH_TEST_LOGS") != "" }

// leave frees the node for the other tests.
func (team *Team) leave() {
	if showLogs(team.t) {
		team.t.Logf("the team's namespace:\n%s", team.Shell("kubectl get workerdeployments,connections,deployments,pods,serviceaccounts,secrets -n "+team.Namespace+
			"; kubectl events -n "+team.Namespace+" | cut -c -400").Stdout)
		team.t.Logf("routing: %+v", team.Temporal.Routing(team.Deployment))
		if RealController() {
			team.t.Logf("the worker controller's log:\n%s", realControllerLog(team.Namespace))
		}
	}
	// What cannot be removed here goes with the sandbox.
	for _, namespace := range []string{team.StateNamespace, team.Namespace} {
		_ = team.Cluster.Client.CoreV1().Namespaces().Delete(harness.Context(), namespace, metav1.DeleteOptions{})
	}
	twds := team.Cluster.Dynamic.Resource(harness.WorkerDeploymentKind.GVR).Namespace(team.Namespace)
	_ = twds.Delete(harness.Context(), Release, metav1.DeleteOptions{})
	_, _ = twds.Patch(harness.Context(), Release, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
}

// Shell runs a line through sh as the cluster's administrator.
func (team *Team) Shell(line string) harness.Result {
	team.t.Helper()
	return harness.Command{Path: "sh", Args: []string{"-c", line}, Env: []string{"KUBECONFIG=" + team.Cluster.Kubeconfig}}.Run(team.t)
}

// MustShell is Shell for a line that must exit 0. It returns the output.
func (team *Team) MustShell(line string) string {
	team.t.Helper()
	result := team.Shell(line)
	require.Zero(team.t, result.Code, "%s: %s", line, result)
	return result.Stdout
}

func (team *Team) helm(args ...string) {
	team.t.Helper()
	result := team.Cluster.Run(team.t, "helm", append(args, "--namespace", team.Namespace)...)
	require.Zero(team.t, result.Code, "helm %s: %s", args[0], result)
}

// Image names a build in the team's registry.
func (team *Team) Image(build string) string {
	return team.registry.Address + "/" + team.Namespace + "/crawler:" + build
}

// Push puts a build's image in the team's registry. Install and Upgrade do that too, so it only saves them the time.
func (team *Team) Push(build string) {
	team.t.Helper()
	image, err := workerImage(team.Namespace, build)
	require.NoError(team.t, err)
	team.registry.Push(team.Image(build), image)
}

// ExpireImage removes a build's image from the registry, so that no new pod of it can start.
func (team *Team) ExpireImage(build string) { team.registry.Expire(team.Image(build)) }

func (team *Team) apply(build string, verb ...string) {
	team.t.Helper()
	team.Push(build)
	values := team.values
	values.Image = team.Image(build)
	encoded, err := yaml.Marshal(values)
	require.NoError(team.t, err)
	chart := staged("tests", "e2e", "testdata", "crawler")
	team.helm(append(verb, Release, chart, "--values", harness.WriteFile(team.t, "values.yaml", string(encoded)))...)
}

// Install runs helm install, which must exit 0. It does not wait for the pods.
func (team *Team) Install(build string) {
	team.t.Helper()
	team.apply(build, "install")
}

// Uninstall runs helm uninstall with the flags, which must exit 0.
func (team *Team) Uninstall(flags ...string) {
	team.t.Helper()
	team.helm(append([]string{"uninstall", Release, "--timeout=2m"}, flags...)...)
}

// RollOut installs or upgrades to a build, and waits until it is current.
func (team *Team) RollOut(build string) {
	team.t.Helper()
	team.apply(build, "upgrade", "--install")
	team.WaitCurrent(build)
}

// WaitCurrent waits until the build that is installed is current. Where no controller would, it promotes the build as a person does.
func (team *Team) WaitCurrent(build string) {
	team.t.Helper()
	version := team.Version(build)
	if team.spec.Strategy != Manual && !team.spec.Plain {
		Wait(team.t, version.String()+" to become current", func() error {
			if routing := team.Temporal.Routing(team.Deployment); routing.Current != version.BuildID {
				return fmt.Errorf("the routing is %+v", routing)
			}
			return nil
		})
		return
	}
	Wait(team.t, "both queues of "+version.String(), func() error {
		if queues := team.Temporal.DescribeVersion(version).GetVersionTaskQueues(); len(queues) < 2 {
			return fmt.Errorf("it has %v", queues)
		}
		return nil
	})
	team.Temporal.SetCurrent(version)
}

// Version waits until the controller has a Deployment for the build, and returns the version that it gave it.
func (team *Team) Version(build string) harness.Version {
	team.t.Helper()
	version := harness.Version{Deployment: team.Deployment, BuildID: "plain"}
	if team.spec.Plain {
		return version
	}
	Wait(team.t, "a Deployment of "+build, func() error {
		children, err := team.Cluster.Client.AppsV1().Deployments(team.Namespace).List(harness.Context(), metav1.ListOptions{LabelSelector: buildIDLabel})
		if err != nil {
			return err
		}
		for _, d := range children.Items {
			if d.Spec.Template.Spec.Containers[0].Image == team.Image(build) {
				version.BuildID = d.Labels[buildIDLabel]
				return nil
			}
		}
		return errors.New("there is none")
	})
	return version
}

// Names lists the team's objects of the kinds, given as for kubectl get, as kind/name. It leaves out what every namespace has.
func (team *Team) Names(kinds string, flags ...string) []string {
	team.t.Helper()
	names := strings.Fields(team.MustShell(fmt.Sprintf("kubectl get %s -n %s -o name %s", kinds, team.Namespace, strings.Join(flags, " "))))
	return slices.DeleteFunc(names, func(name string) bool {
		return name == "serviceaccount/default" || name == "configmap/kube-root-ca.crt"
	})
}

// WaitGone waits until none of the objects exists. They are as Names gives them.
func (team *Team) WaitGone(names []string) {
	team.t.Helper()
	if len(names) > 0 {
		team.MustShell(fmt.Sprintf("kubectl wait --for=delete --timeout=2m -n %s %s", team.Namespace, strings.Join(names, " ")))
	}
}

// Installed returns the UID of each object of the release, by kind/name. All must exist, and none may be Terminating.
func (team *Team) Installed() map[string]types.UID {
	team.t.Helper()
	var list metav1.PartialObjectMetadataList
	objects := team.MustShell(fmt.Sprintf("helm get manifest -n %[1]s %[2]s | kubectl get -n %[1]s -f - -o json", team.Namespace, Release))
	require.NoError(team.t, yaml.Unmarshal([]byte(objects), &list))
	require.NotEmpty(team.t, list.Items)
	uids := map[string]types.UID{}
	for _, object := range list.Items {
		require.Nil(team.t, object.DeletionTimestamp, "%s %s is Terminating", object.Kind, object.Name)
		uids[object.Kind+"/"+object.Name] = object.UID
	}
	return uids
}
