package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

// Cluster is etcd, an API server with RBAC, and a controller manager that collects garbage and
// empties deleted namespaces. It has no kubelet; see Fixture.RunPods and Fixture.RunKubelet.
type Cluster struct {
	URL        string
	Kubeconfig string // path of an administrator's kubeconfig
	Token      string // the administrator's
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface

	workloads bool // whether it runs workloadControllers too
	jobs      bool // whether it runs the Job controller too
	// serviceIP is where pods reach the API server of a cluster with a real node. Any other has none.
	serviceIP net.IP

	dir, data                string
	etcd, apiServer, manager *process
}

var sharedCluster = sync.OnceValues(func() (*Cluster, error) { return startCluster(AllKinds, false) })

// SharedCluster returns the cluster that tests share, and starts it on first use. It has all five
// kinds. Tests leave their objects behind, so one that looks at every namespace needs NewCluster.
func SharedCluster(t T) *Cluster {
	t.Helper()
	c, err := sharedCluster()
	must(t, err, "start Kubernetes")
	return c
}

const workloadControllers = "deployment,replicaset,serviceaccount,resourcequota,pvc-protection"

var workloadCluster = sync.OnceValues(func() (*Cluster, error) { return startCluster(AllKinds, true) })

// WorkloadCluster is a second SharedCluster, in which Deployments have Pods, namespaces have a default
// ServiceAccount, and quotas are enforced.
func WorkloadCluster(t T) *Cluster {
	t.Helper()
	c, err := workloadCluster()
	must(t, err, "start Kubernetes")
	return c
}

// NewCluster starts a cluster for one test, with the CRDs of the given kinds only.
// It costs several seconds of CPU, so use it only for what a namespace cannot isolate.
func NewCluster(t T, kinds ...Kind) *Cluster {
	t.Helper()
	c, err := startCluster(kinds, false)
	t.Cleanup(c.stop)
	must(t, err, "start Kubernetes")
	return c
}

// RunJobs starts the real Job controller in a cluster from NewCluster. With no kubelet, no Job's pod starts.
func (c *Cluster) RunJobs(t T) {
	t.Helper()
	c.jobs = true
	must(t, c.restartManager(), "start the Job controller")
}

// startCluster returns a cluster that can be stopped, even with an error.
func startCluster(kinds []Kind, workloads bool) (*Cluster, error) {
	c := &Cluster{workloads: workloads}
	return c, c.start(kinds)
}

func (c *Cluster) start(kinds []Kind) error {
	c.Token = rand.Text()
	s, err := current()
	if err != nil {
		return err
	}
	if c.dir, err = tempDir(); err != nil {
		return err
	}
	if c.data, err = os.MkdirTemp(s.fastDir, "etcd-"); err != nil {
		return err
	}
	ports, err := reservePorts(3)
	if err != nil {
		return err
	}
	if err := c.startEtcd(ports[0], ports[1]); err != nil {
		return err
	}
	if err := c.startAPIServer(ports[0], ports[2]); err != nil {
		return err
	}
	return c.installCRDs(newestCRDs, kinds)
}

func (c *Cluster) stop() {
	c.manager.kill()
	c.apiServer.kill()
	c.etcd.kill()
	os.RemoveAll(c.data)
}

func (c *Cluster) startEtcd(clientPort, peerPort int) error {
	path, err := tools.Find("etcd")
	if err != nil {
		return err
	}
	clientURL, peerURL := "http://"+loopback(clientPort), "http://"+loopback(peerPort)
	c.etcd, err = startServer(c.dir, path, "--data-dir="+c.data,
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	return c.etcd.await(func() error {
		conn, err := net.DialTimeout("tcp", loopback(clientPort), time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (c *Cluster) startAPIServer(etcdPort, port int) error {
	path, err := tools.Find("kube-apiserver")
	if err != nil {
		return err
	}
	ip, services := net.IPv4(127, 0, 0, 1), "10.0.0.0/16"
	if c.serviceIP != nil {
		ip, port, services = c.serviceIP, 443, c.serviceIP.String()+"/16"
	}
	c.URL, c.Kubeconfig = fmt.Sprintf("https://%s:%d", ip, port), filepath.Join(c.dir, "kubeconfig")
	cert := TrustedCA().issue("kubernetes", time.Now().AddDate(1, 0, 0), []string{"kubernetes", "localhost"}, []net.IP{ip})
	for name, content := range map[string]string{
		"tls.crt": cert.CertPEM, "tls.key": cert.KeyPEM, "ca.crt": TrustedCA().PEM,
		"tokens.csv": c.Token + ",admin,admin,system:masters\n",
		"kubeconfig": kubeconfig(c.URL, c.Token),
	} {
		if err := os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	c.apiServer, err = startServer(c.dir, path,
		"--etcd-servers=http://"+loopback(etcdPort), fmt.Sprint("--secure-port=", port),
		"--bind-address="+ip.String(), "--advertise-address="+ip.String(), "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range="+services, "--cert-dir=.", "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-account-issuer="+c.URL,
		"--service-account-key-file=tls.key", "--service-account-signing-key-file=tls.key",
		"--enable-priority-and-fairness=false", "--kubelet-preferred-address-types=InternalIP",
		"--feature-gates=WatchList=false") // etcd 3.4 cannot serve it
	if err != nil {
		return err
	}
	config := c.RESTConfig()
	if c.Client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	return c.apiServer.await(func() error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(Context()).Error()
	})
}

// restartManager makes the garbage collector see new kinds now, not at its next resync.
func (c *Cluster) restartManager() error {
	path, err := tools.Find("kube-controller-manager")
	if errors.Is(err, tools.ErrUnavailable) {
		fmt.Fprintf(os.Stderr, "warning: %v; whatever needs garbage collection will fail\n", err)
		return nil
	} else if err != nil {
		return err
	}
	args := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"}
	switch {
	case c.serviceIP != nil: // All the controllers.
		args = append(args, "--service-account-private-key-file=tls.key", "--root-ca-file=ca.crt", "--flex-volume-plugin-dir=volume-plugins")
	case c.workloads:
		args = append(args, "--controllers=garbagecollector,namespace,"+workloadControllers)
	case c.jobs:
		args = append(args, "--controllers=garbagecollector,namespace,job")
	default:
		args = append(args, "--controllers=garbagecollector,namespace")
	}
	c.manager.kill()
	c.manager, err = startServer(c.dir, path, args...)
	return err
}

// RESTConfig returns an administrator's client configuration, with no rate limit.
func (c *Cluster) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: c.URL, BearerToken: c.Token, QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(TrustedCA().PEM)},
	}
}

// ServiceAccountToken returns a token of an existing ServiceAccount.
func (c *Cluster) ServiceAccountToken(t T, namespace, name string) string {
	t.Helper()
	resp, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err, "get a token for "+name)
	return resp.Status.Token
}

// KubeconfigFor returns the path of a kubeconfig that uses the token.
func (c *Cluster) KubeconfigFor(t T, token string) string {
	t.Helper()
	return WriteFile(t, "kubeconfig", kubeconfig(c.URL, token))
}

// Run runs a tool such as kubectl or helm as the administrator.
func (c *Cluster) Run(t T, tool string, args ...string) Result {
	t.Helper()
	return Command{Path: Tool(t, tool), Args: args, Env: []string{"KUBECONFIG=" + c.Kubeconfig}}.Run(t)
}

func kubeconfig(url, token string) string {
	return string(sure(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: url, CertificateAuthorityData: []byte(TrustedCA().PEM)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})))
}
