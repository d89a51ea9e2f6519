package logs

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// slowStdout takes a line only once open is closed. While it is full, it takes a byte a write and fails.
type slowStdout struct {
	open chan struct{}

	mu   sync.Mutex
	full bool
	text bytes.Buffer
}

func (s *slowStdout) Write(p []byte) (int, error) {
	<-s.open
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full {
		s.text.Write(p[:1])
		return 1, syscall.ENOSPC
	}
	return s.text.Write(p)
}

func (s *slowStdout) lines() []string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Split(strings.TrimSuffix(s.text.String(), "\n"), "\n")
}

// withBlockedOutput runs a test on a fake clock.
func withBlockedOutput(t *testing.T, test func(*testing.T, *Output, *slowStdout)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		stdout := &slowStdout{open: make(chan struct{})}
		test(t, NewOutput(stdout), stdout)
	})
}

func completed(id string) incident.Audit {
	return incident.Audit{ID: id, Time: time.Unix(1, 0), Event: incident.EventTeardownCompleted}
}

func TestOutputKeepsOrderAndSendReturnsOnceTheLineIsWritten(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		time.AfterFunc(writeTimeout/2, func() { close(stdout.open) })
		fmt.Fprintln(output, "first")

		require.NoError(t, output.Sink("").Send(t.Context(), completed("second")))

		assert.Regexp(t, `^first\n\{.*"audit_id":"second".*\}\n$`, stdout.text.String())
		assert.Zero(t, output.BlockedFor())
	})
}

func TestSendWaitsOnceForABlockedStdoutAndWithdrawsItsLine(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		sink, start := output.Sink(""), time.Now()
		fmt.Fprintln(output, "first")
		assert.False(t, sink.Blocked())

		require.ErrorIs(t, sink.Send(t.Context(), completed("a")), errBlocked)
		require.ErrorIs(t, sink.Send(t.Context(), completed("b")), errBlocked)
		output.Flush()

		assert.Equal(t, writeTimeout, time.Since(start))
		assert.True(t, sink.Blocked())
		time.Sleep(time.Minute)
		assert.Equal(t, writeTimeout+time.Minute, output.BlockedFor())
		close(stdout.open)
		assert.Equal(t, []string{"first"}, stdout.lines())
		assert.False(t, sink.Blocked())
	})
}

func TestLineThatIsWrittenAfterItsSenderGaveUpIsNotRepeated(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		sink := output.Sink("")
		require.Error(t, sink.Send(t.Context(), completed("a")))
		require.Error(t, sink.Send(t.Context(), completed("a")))
		close(stdout.open)
		require.Len(t, stdout.lines(), 1)

		require.NoError(t, sink.Send(t.Context(), completed("a")))

		assert.Len(t, stdout.lines(), 1)
	})
}

func TestDiagnosticsBeyondTheBoundAreDroppedAndCounted(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		const size, fit = 1024, maxQueuedBytes / 1024
		for n := range fit + 7 {
			fmt.Fprintf(output, "%0*d\n", size-1, n)
		}
		close(stdout.open)

		lines := stdout.lines()
		require.Len(t, lines, fit+1)
		assert.Equal(t, fmt.Sprintf("%0*d", size-1, fit-1), lines[fit-1])
		assert.Contains(t, lines[fit], `"dropped_lines":7`)
	})
}

func TestFailedWriteCountsAsBlockedAndIsResumed(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		stdout.full = true
		close(stdout.open)
		require.ErrorIs(t, output.Sink("").Send(t.Context(), completed("a")), syscall.ENOSPC)

		stdout.mu.Lock()
		stdout.full = false
		stdout.mu.Unlock()
		time.Sleep(writeBackoff.Max)

		var whole bytes.Buffer
		require.NoError(t, NewOutput(&whole).Sink("").Send(t.Context(), completed("a")))
		assert.Equal(t, []string{strings.TrimSpace(whole.String())}, stdout.lines())
	})
}

func TestFlushWaitsForAStdoutThatIsOnlySlow(t *testing.T) {
	withBlockedOutput(t, func(t *testing.T, output *Output, stdout *slowStdout) {
		time.AfterFunc(writeTimeout/2, func() { close(stdout.open) })
		fmt.Fprintln(output, "first")
		fmt.Fprintln(output, "last")

		output.Flush()

		assert.Equal(t, "first\nlast\n", stdout.text.String())
	})
}
