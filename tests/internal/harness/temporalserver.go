package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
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

// shortPolls makes stopped workers show in seconds. The long poll must stay shorter than the TTL, or live workers look dead.
var shortPolls = []string{fmt.Sprintf("matching.PollerHistoryTTL=%q", PollerTTL), `matching.longPollExpirationInterval="3s"`}

var dynamicConfig = []string{
	// Drained versions show in seconds.
	`matching.wv.VersionDrainageStatusVisibilityGracePeriod="1s"`,
	`frontend.WorkflowPauseEnabled=true`,
	`system.numConsecutiveWorkflowTaskProblemsToTriggerSearchAttribute=1`,
	`history.workflowIdReuseMinimalInterval="0s"`,

	// Describing a deployment waits for the task that its system workflow has in flight. If a starved
	// server loses that task, it must time out well before pinwatch's deadline for the call.
	`history.defaultWorkflowTaskTimeout="5s"`,

	// Namespaces are usable at once, and cheap.
	`system.namespaceCacheRefreshInterval="500ms"`,
	`system.forceSearchAttributesCacheRefreshOnRead=false`,
	`worker.perNamespaceWorkerStartRate=1000`,
	`worker.perNamespaceWorkerOptions={"MaxConcurrentActivityTaskPollers":1}`,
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

// RealPollerTTL makes a server that starts from now on keep its own poller TTL and long poll, of five minutes and one.
var RealPollerTTL bool

type temporalServer struct {
	spec    ServerSpec
	address string
	version string
	client  client.Client
	process *process
	// databases and index are a stack's stores. The dev server has neither.
	databases []database
	index     *index
	// started starts the server, once.
	started func() error
	// served counts the tests that were given the server, and users those that still have it.
	served, users int
}

func newTemporalServer(spec ServerSpec) *temporalServer {
	s := &temporalServer{spec: spec}
	s.started = sync.OnceValue(s.start)
	return s
}

func (s *temporalServer) start() error {
	stack, err := chosenStack()
	if err != nil {
		return err
	}
	if s.spec.OldIndex && !stack.OpenSearch {
		return errNoIndex
	}
	dir, err := tempDir()
	if err != nil {
		return err
	}
	port, err := reservePort()
	if err != nil {
		return err
	}
	s.address = loopback(port)
	launch := s.launchStack
	if stack == (tools.Stack{}) {
		launch = s.launchDevServer
	}
	if s.process, err = launch(dir, port); err != nil {
		return err
	}
	err = s.process.await(func() (err error) {
		s.client, err = client.DialContext(Context(), s.clientOptions("default"))
		return err
	})
	if err != nil {
		return err
	}
	return s.process.await(s.ready)
}

func (s *temporalServer) launchDevServer(dir string, port int) (*process, error) {
	path, err := tools.Find("temporal")
	if err != nil {
		return nil, err
	}
	args := []string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", strconv.Itoa(port), "--log-level", "error"}
	for key, value := range s.dynamicConfig() {
		args = append(args, "--dynamic-config-value", key+"="+value)
	}
	return startServer(dir, path, args...)
}

// dynamicConfig maps each key to its value in JSON.
func (s *temporalServer) dynamicConfig() map[string]string {
	values := map[string]string{"matching.wv.VersionDrainageStatusRefreshInterval": strconv.Quote(DrainageRefresh.String())}
	settings := slices.Concat(dynamicConfig, strings.Fields(os.Getenv("PINWATCH_TEST_SETTINGS")), s.spec.DynamicConfig)
	if !RealPollerTTL {
		settings = slices.Concat(shortPolls, settings)
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = value
	}
	return values
}

// ready learns the server's version, and sees that it has the namespace default, as a dev server does by itself.
func (s *temporalServer) ready() error {
	service := s.client.WorkflowService()
	info, err := service.GetSystemInfo(Context(), &workflowservice.GetSystemInfoRequest{})
	if err != nil {
		return err
	}
	s.version = info.GetServerVersion()
	err = registerNamespace(service, "default")
	if errors.As(err, new(*serviceerror.NamespaceAlreadyExists)) {
		return nil
	}
	return err
}

func (s *temporalServer) stop() {
	if s.client != nil {
		s.client.Close()
	}
	s.process.kill()
	// This only saves room and CPU: what cannot be dropped goes when the harness shuts down.
	for _, db := range s.databases {
		_ = db.drop()
	}
	if s.index != nil {
		_ = s.index.drop()
	}
}

func (s *temporalServer) clientOptions(namespace string) client.Options {
	options := client.Options{
		HostPort:                s.address,
		Namespace:               namespace,
		Identity:                identity,
		Logger:                  log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
		WorkerHeartbeatInterval: -1,
		ConnectionOptions: client.ConnectionOptions{
			DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(dropResourceID)},
		},
	}
	if testing.Testing() { // Compressing its many small calls only costs both sides time. A benchmark's baseline must call as pinwatch does.
		options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{}
	}
	return options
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
	s := assignTemporal(t, nil)
	must(t, s.started(), "start Temporal")
	return s
}

// OwnTemporal gives a test a server of its own. The dev server writes through one SQLite connection, so a
// test with thousands of runs would make the others' calls time out. Call it first. The server starts on
// first use, so it costs nothing while parallel subtests wait for their turn, which comes after all other tests.
func OwnTemporal(t T, dynamicConfig ...string) {
	assignTemporal(t, newTemporalServer(ServerSpec{DynamicConfig: dynamicConfig}))
}

// assignTemporal returns the server that the test has. One that has none gets own, or else the shared one.
func assignTemporal(t T, own *temporalServer) *temporalServer {
	name := testName(t)
	temporals.Lock()
	defer temporals.Unlock()
	for _, ancestor := range lineage(t) {
		if s := temporals.byTest[ancestor]; s != nil {
			return s
		}
	}
	s := cmp.Or(own, temporals.current)
	if s == nil {
		s = newTemporalServer(ServerSpec{})
	}
	s.served++
	s.users++
	temporals.byTest[name] = s
	if own == nil {
		if temporals.current = s; s.served == testsPerServer {
			temporals.current = nil
		}
	}
	if name != "" {
		t.Cleanup(func() {
			temporals.Lock()
			delete(temporals.byTest, name)
			s.users--
			unused := s.users == 0 && s != temporals.current
			temporals.Unlock()
			if unused {
				s.stop()
			}
		})
	}
	return s
}
