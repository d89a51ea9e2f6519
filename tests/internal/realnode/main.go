//go:build e2e && linux

package realnode

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
	"github.com/pinwatch/pinwatch/tests/internal/sandbox"
)

// Main builds and installs what the node needs, and then calls run in a copy of this program inside a sandbox.
// It returns run's exit code.
func Main(run func() int) int {
	if sandbox.Entered() {
		harness.RealPollerTTL = true
		return harness.Main(run)
	}
	var code int
	failed := harness.Run(func(t harness.T) {
		var err error
		program := stage(t)
		code, err = sandbox.Run(program)
		require.NoError(t, err)
		keepGoldenFiles(t, program)
	})
	if failed != 0 || code < 0 {
		return 1
	}
	return code
}

// staged returns the path, inside the sandbox, of something that stage put there.
func staged(path ...string) string {
	return filepath.Join(append([]string{os.Getenv(stageVariable)}, path...)...)
}

var sharedNode = sync.OnceValues(func() (*harness.Cluster, error) {
	pause, err := programImage("pause")
	if err != nil {
		return nil, err
	}
	cluster, err := harness.StartNode(harness.NodeSpec{CNIPlugins: staged("bin"), Pause: pause, Images: []string{staged(imageArchive)}})
	if err != nil {
		return nil, fmt.Errorf("start the node: %w", err)
	}
	return cluster, nil
})
