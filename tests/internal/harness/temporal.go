package harness

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

// PollerTTL is how long the test server still lists a worker that has stopped.
const PollerTTL = 5 * time.Second

// identity is what the harness calls itself in Temporal.
const identity = "harness"

var dynamicConfig = []string{
	// Stopped workers and drained versions show in seconds. The long poll must stay shorter
	// than the TTL, or live workers look dead.
	fmt.Sprintf("matching.PollerHistoryTTL=%q", PollerTTL),
	`matching.longPollExpirationInterval="3s"`,
	`matching.wv.VersionDrainageStatusVisibilityGracePeriod="1s"`,
	`matching.wv.VersionDrainageStatusRefreshInterval="5s"`, // Each refresh runs a workflow task and an activity.
	`frontend.WorkflowPauseEnabled=true`,
	`history.workflowIdReuseMinimalInterval="0s"`,

	// Describing a deployment waits for the task that its system workflow has in flight. If a starved
	// server loses that task, it must time out well before pinwatch's deadline for the call.
	`history.defaultWorkflowTaskTimeout="5s"`,

	// Namespaces are usable at once, and cheap.
	`system.namespaceCacheRefreshInterval="500ms"`,
	`system.forceSearchAttributesCacheRefreshOnRead=false`,
	`worker.perNamespaceWorkerStartRate=1000`,
	`matching.numTaskqueueReadPartitions=1`,
	`matching.numTaskqueueWritePartitions=1`,

	// A test that wants a limit sets one in a proxy.
	`matching.maxDeployments=10000`,
	`matching.maxVersionsInDeployment=1000`,
	`matching.maxVersionsInTaskQueue=1000`,
	`frontend.rps=100000`,
	`frontend.namespaceRPS=100000`,
	`frontend.namespaceRPS.visibility=10000`,
	`frontend.rps.namespaceReplicationInducingAPIs=10000`,
	`frontend.namespaceRPS.namespaceReplicationInducingAPIs=10000`,
	`frontend.globalNamespaceWorkerDeploymentReadRPS=10000`,
}

type temporalServer struct {
	address    string
	client     client.Client
	namespaces sync.Map // name → *Namespace
}

var sharedTemporal = sync.OnceValues(func() (*temporalServer, error) {
	path, err := tools.Find("temporal")
	if err != nil {
		return nil, err
	}
	dir, err := tempDir()
	if err != nil {
		return nil, err
	}
	port, err := reservePort()
	if err != nil {
		return nil, err
	}
	args := []string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", strconv.Itoa(port), "--log-level", "error"}
	for _, value := range dynamicConfig {
		args = append(args, "--dynamic-config-value", value)
	}
	p, err := startServer(dir, path, args...)
	if err != nil {
		return nil, err
	}
	s := &temporalServer{address: loopback(port)}
	return s, p.await(func() (err error) {
		s.client, err = client.DialContext(Context(), s.clientOptions("default"))
		return err
	})
})

func (s *temporalServer) clientOptions(namespace string) client.Options {
	return client.Options{
		HostPort:                s.address,
		Namespace:               namespace,
		Identity:                identity,
		Logger:                  log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
		WorkerHeartbeatInterval: -1,
		ConnectionOptions: client.ConnectionOptions{
			DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(dropResourceID)},
		},
	}
}

// dropResourceID lets tests use names that are not ASCII, which the SDK would copy into a header.
func dropResourceID(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		md.Delete("temporal-resource-id")
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

func temporal(t T) *temporalServer {
	t.Helper()
	s, err := sharedTemporal()
	must(t, err, "start Temporal")
	return s
}

// Namespace is a Temporal namespace on the shared server. Its calls go straight to the server,
// so no proxy sees them.
type Namespace struct {
	Name    string
	Address string // of the server
	Client  client.Client
	Service workflowservice.WorkflowServiceClient

	t T
}

var serial atomic.Int64

func uniqueName(prefix string) string { return fmt.Sprintf("%s-%d", prefix, serial.Add(1)) }

// NewNamespace registers a Temporal namespace for one test, and starts the server on first use.
func NewNamespace(t T) *Namespace {
	t.Helper()
	return NewNamedNamespace(t, uniqueName("temporal"))
}

// NewNamedNamespace is NewNamespace with a chosen name, which can be used once in a process.
func NewNamedNamespace(t T, name string) *Namespace {
	t.Helper()
	s := temporal(t)
	c, err := client.NewClientFromExistingWithContext(Context(), s.client, s.clientOptions(name))
	must(t, err, "connect to Temporal")
	n := &Namespace{Name: name, Address: s.address, Client: c, Service: c.WorkflowService(), t: t}
	_, err = n.Service.RegisterNamespace(Context(), &workflowservice.RegisterNamespaceRequest{
		Namespace: name, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
	})
	must(t, err, "register Temporal namespace "+name)
	s.namespaces.Store(name, n)
	t.Cleanup(n.retire)
	Retry(t, "Temporal namespace "+name, func() error {
		_, err := n.Service.CountWorkflowExecutions(Context(), &workflowservice.CountWorkflowExecutionsRequest{Namespace: name})
		return err
	})
	return n
}

// retire stops the system worker that the server runs for each namespace. Marking the namespace
// as deleted does that in one call, where really deleting it would run a workflow over every run.
func (n *Namespace) retire() {
	defer n.Client.Close()
	_, err := n.Service.UpdateNamespace(Context(), &workflowservice.UpdateNamespaceRequest{
		Namespace: n.Name, UpdateInfo: &namespacepb.UpdateNamespaceInfo{State: enumspb.NAMESPACE_STATE_DELETED},
	})
	if err != nil {
		n.t.Logf("could not retire Temporal namespace %s: %v", n.Name, err)
	}
}

// For returns the same namespace with helpers that report to t, for a subtest.
func (n *Namespace) For(t T) *Namespace {
	shared := *n
	shared.t = t
	return &shared
}

// Flags returns the command-line flags that select this namespace.
func (n *Namespace) Flags() []string { return []string{"--address", n.Address, "--namespace", n.Name} }
