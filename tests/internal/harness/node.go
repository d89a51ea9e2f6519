//go:build e2e && linux

package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/pinwatch/pinwatch/tests/internal/sandbox"
	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

// NodeSpec holds what a real node starts with.
type NodeSpec struct {
	CNIPlugins string   // their folder
	Pause      v1.Image // holds a pod's namespaces
	Images     []string // archives for `ctr images import`
}

const pauseImage = "localhost/pause:1"

// containerdConfig takes the node's folder and that of the CNI plugins. Without privileges it can set no limit and no AppArmor profile.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + pauseImage + `"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  containerd = {snapshotter = "overlayfs"}
  cni = {conf_dir = "%[1]s", bin_dir = "%[2]s"}
  registry = {config_path = "%[1]s/registries"}
`

const podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "` + sandbox.Bridge + `", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "` + sandbox.PodSubnet + `", "routes": [{"dst": "` + sandbox.ServiceSubnet + `"}]}
}]}`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
resolvConf: ""
clusterDNS: [` + sandbox.ServiceIP + `] # Nothing answers there, but with none each pod gets a warning.
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
volumePluginDir: /var/lib/kubelet/volume-plugins
serializeImagePulls: false
registryPullQPS: 0
`

// StartNode starts a cluster with the controller's new kinds, all of Kubernetes' own controllers, a scheduler,
// and one node with containerd and a kubelet. It works only in a sandbox, and only once.
func StartNode(spec NodeSpec) (*Cluster, error) {
	if !sandbox.Entered() {
		return nil, errors.New("a node may run only in a sandbox")
	}
	c := &Cluster{serviceIP: net.ParseIP(sandbox.APIServerIP)}
	if err := c.start(NewKinds); err != nil {
		return nil, err
	}
	for name, content := range map[string]string{
		"containerd.toml": fmt.Sprintf(containerdConfig, c.dir, spec.CNIPlugins), "pods.conflist": podNetwork, "kubelet.yaml": kubeletConfig,
	} {
		if err := os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o600); err != nil {
			return nil, err
		}
	}
	if _, err := c.startOnNode("kube-scheduler", "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0"); err != nil {
		return nil, err
	}
	if err := c.startContainerd(spec); err != nil {
		return nil, err
	}
	kubelet, err := c.startOnNode("kubelet", "--config=kubelet.yaml", "--kubeconfig="+c.Kubeconfig, "--node-ip="+sandbox.NodeIP)
	if err != nil {
		return nil, err
	}
	return c, kubelet.await(c.nodeTakesPods)
}

func (c *Cluster) startOnNode(program string, args ...string) (*process, error) {
	path, err := tools.Find(program)
	if err != nil {
		return nil, err
	}
	env := []string{"PATH=" + os.Getenv("PATH"), "SSL_CERT_FILE=" + filepath.Join(c.dir, "ca.crt")}
	return launcher{dir: c.dir, env: env}.start(path, args...)
}

func (c *Cluster) startContainerd(spec NodeSpec) error {
	containerd, err := c.startOnNode("containerd", "--config=containerd.toml")
	if err != nil {
		return err
	}
	ctr := func(args ...string) error {
		return launcher{dir: c.dir}.run("ctr", append([]string{"--namespace=k8s.io"}, args...)...)
	}
	if err := containerd.await(func() error { return ctr("version") }); err != nil {
		return err
	}
	pause := filepath.Join(c.dir, "pause.tar")
	if err := tarball.WriteToFile(pause, sure(name.NewTag(pauseImage)), spec.Pause); err != nil {
		return err
	}
	for _, archive := range append([]string{pause}, spec.Images...) {
		if err := ctr("images", "import", archive); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) nodeTakesPods() error {
	nodes, err := c.Client.CoreV1().Nodes().List(Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		if ready && len(node.Spec.Taints) == 0 {
			return nil
		}
	}
	return fmt.Errorf("no node is ready and untainted: %v", nodes.Items)
}

// InstallSmallCRD adds a kind of the worker controller that accepts anything, whatever PINWATCH_TEST_CRDS says.
func (c *Cluster) InstallSmallCRD(name string) error {
	kind, crd := newKind("temporal.io", "v1alpha1", name), &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, smallCRD, kind.Name, kind.GVR.Resource, "Namespaced"), crd); err != nil {
		return err
	}
	if _, err := c.Dynamic.Resource(CRDKind.GVR).Create(Context(), crd, metav1.CreateOptions{}); err != nil {
		return err
	}
	return retry(Timeout, func() error { return c.serves(kind) })
}

// NewRegistry starts a registry from which a real node can pull. containerd must be told that one on loopback has TLS.
func (c *Cluster) NewRegistry(t T) *Registry {
	t.Helper()
	r := NewRegistry(t)
	dir := filepath.Join(c.dir, "registries", r.Address)
	must(t, os.MkdirAll(dir, 0o700), "configure containerd")
	must(t, os.WriteFile(filepath.Join(dir, "hosts.toml"), fmt.Appendf(nil, "server = %[1]q\n[host.%[1]q]\n", "https://"+r.Address), 0o600), "configure containerd")
	return r
}

// ForPods returns an address at which the pods of a real node reach a server on loopback, until the test ends.
func ForPods(t T, address string) string {
	t.Helper()
	listener, err := net.Listen("tcp", sandbox.ServiceIP+":0")
	must(t, err, "listen for pods")
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(conn, address)
		}
	}()
	return listener.Addr().String()
}

// forward closes both connections when either ends, for whatever cause.
func forward(pod net.Conn, address string) {
	defer pod.Close()
	server, err := net.DialTimeout("tcp", address, Timeout)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, pod)
	}()
	_, _ = io.Copy(pod, server)
}
