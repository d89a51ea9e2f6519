package harness

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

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

// DrainageRefresh is how often a server that starts from now on counts the runs of each draining
// version. Each count is a workflow task and an activity, so hundreds of versions need it longer.
var DrainageRefresh = 5 * time.Second

type temporalServer struct {
	address string
	client  client.Client
	process *process
	// started starts the server, once.
	started func() error
	// served counts the tests that were given the server, and users those that still have it.
	served, users int
}

func newTemporalServer() *temporalServer {
	s := &temporalServer{}
	s.started = sync.OnceValue(s.start)
	return s
}

func (s *temporalServer) start() error {
	path, err := tools.Find("temporal")
	if err != nil {
		return err
	}
	dir, err := tempDir()
	if err != nil {
		return err
	}
	port, err := reservePort()
	if err != nil {
		return err
	}
	args := []string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", strconv.Itoa(port), "--log-level", "error"}
	args = append(args, "--dynamic-config-value", fmt.Sprintf("matching.wv.VersionDrainageStatusRefreshInterval=%q", DrainageRefresh))
	for _, value := range dynamicConfig {
		args = append(args, "--dynamic-config-value", value)
	}
	if s.process, err = startServer(dir, path, args...); err != nil {
		return err
	}
	s.address = loopback(port)
	return s.process.await(func() (err error) {
		s.client, err = client.DialContext(Context(), s.clientOptions("default"))
		return err
	})
}

func (s *temporalServer) stop() {
	if s.client != nil {
		s.client.Close()
	}
	if s.process != nil {
		s.process.kill()
	}
}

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

// testsPerServer is after how many tests a server is replaced. It keeps metrics for every namespace
// that it ever had, and after two hundred, reporting them takes half a core.
const testsPerServer = 30

var temporals = struct {
	sync.Mutex
	current *temporalServer
	byTest  map[string]*temporalServer
}{byTest: map[string]*temporalServer{}}

// temporal returns the server of a test or of its parent, and starts it on first use.
// A plain program has one server throughout.
func temporal(t T) *temporalServer {
	t.Helper()
	s := assignTemporal(t, false)
	must(t, s.started(), "start Temporal")
	return s
}

// OwnTemporal gives a test a server of its own. A server writes through one SQLite connection, so a
// test with thousands of runs would make the others' calls time out. Call it first.
func OwnTemporal(t T) { assignTemporal(t, true) }

func assignTemporal(t T, own bool) *temporalServer {
	var name string
	if named, ok := t.(interface{ Name() string }); ok {
		name = named.Name()
	}
	temporals.Lock()
	defer temporals.Unlock()
	for ancestor := name; ; ancestor = ancestor[:strings.LastIndex(ancestor, "/")] {
		if s := temporals.byTest[ancestor]; s != nil {
			return s
		} else if !strings.Contains(ancestor, "/") {
			break
		}
	}
	s := temporals.current
	if s == nil || own {
		s = newTemporalServer()
	}
	s.served++
	s.users++
	temporals.byTest[name] = s
	if !own {
		if temporals.current = s; s.served == testsPerServer {
			temporals.current = nil
		}
	}
	if name != "" {
		t.Cleanup(func() {
			temporals.Lock()
			defer temporals.Unlock()
			delete(temporals.byTest, name)
			if s.users--; s.users == 0 && s != temporals.current {
				s.stop()
			}
		})
	}
	return s
}
