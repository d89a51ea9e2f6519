// Package tests runs the built pinwatch binary against a real Temporal server and a real
// Kubernetes API server. The package harness explains how to write a test.
package tests

import (
	"os"
	"testing"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestMain(m *testing.M) {
	os.Exit(harness.Main(m.Run))
}
