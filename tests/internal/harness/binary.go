package harness

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

// Binary returns the path of pinwatch: PINWATCH_TEST_BINARY, or else a build made once per process.
// A test's build has the short waits of config/timing.go, unless the test has called RealWaits.
func Binary(t T) string {
	t.Helper()
	build := shortWaitsBinary
	if hasRealWaits(t) {
		build = shippedBinary
	}
	path, err := build()
	must(t, err, "build pinwatch")
	return path
}

// RealWaits gives a test and its subtests pinwatch as it is shipped. Call it first.
func RealWaits(t T) {
	name := testName(t)
	realWaits.Store(name, true)
	t.Cleanup(func() { realWaits.Delete(name) })
}

var realWaits sync.Map // test name → true

// hasRealWaits is also true of a plain program, and of any test on a stack, whose index really lags.
func hasRealWaits(t T) bool {
	if stack, _ := chosenStack(); stack != (tools.Stack{}) || !testing.Testing() {
		return true
	}
	return slices.ContainsFunc(lineage(t), func(name string) bool {
		_, asked := realWaits.Load(name)
		return asked
	})
}

var (
	shippedBinary    = sync.OnceValues(func() (string, error) { return buildBinary("") })
	shortWaitsBinary = sync.OnceValues(func() (string, error) {
		return buildBinary("-X github.com/pinwatch/pinwatch/config.shortWaits=1")
	})
	// building makes the second build wait for the first, and so only link.
	building sync.Mutex
)

func buildBinary(ldflags string) (string, error) {
	building.Lock()
	defer building.Unlock()
	if path := os.Getenv("PINWATCH_TEST_BINARY"); path != "" {
		if err := checkRaceBuild(path); err != nil {
			return "", err
		}
		return filepath.Abs(path)
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	dir, err := tempDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "pinwatch")
	var out bytes.Buffer
	// Leaving out the debug information halves the time to link.
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", raceWanted()), "-buildvcs=false", "-ldflags=-s -w "+ldflags, "-o", path, "./cmd/pinwatch")
	cmd.Dir, cmd.Stdout, cmd.Stderr = root, &out, &out
	cmd.Env = append(os.Environ(), "GOTMPDIR="+dir)
	p, err := startProcess(cmd)
	if err != nil {
		return "", err
	}
	<-p.done
	if !cmd.ProcessState.Success() {
		return "", fmt.Errorf("%s\n%s", cmd.ProcessState, &out)
	}
	return path, nil
}

// Command describes one run of a program. It inherits no variable but PATH, and gets an empty
// home folder, so it can reach only what the test points it at.
type Command struct {
	Path    string // default: pinwatch
	Args    []string
	Env     []string // KEY=value
	Dir     string   // default: its home folder
	Stdin   string
	Timeout time.Duration // for Wait; default: Timeout

	piped   bool
	isolate func(*syscall.SysProcAttr)
}

// Result is what a program left behind.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
	State          *os.ProcessState
}

// String gives everything, for a failure message.
func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n--- stdout\n%s--- stderr\n%s", r.Code, r.Stdout, r.Stderr)
}

// JSON decodes stdout into v.
func (r Result) JSON(t T, v any) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), v); err != nil {
		t.Fatalf("stdout is not the JSON expected: %v\n%s", err, r)
	}
}

// Pinwatch runs pinwatch to its end.
func Pinwatch(t T, args ...string) Result {
	t.Helper()
	return Command{Args: args}.Run(t)
}

// Pinwatch runs pinwatch to its end, with the flags that select this namespace.
func (n *Namespace) Pinwatch(args ...string) Result {
	n.t.Helper()
	return Pinwatch(n.t, append(args[:len(args):len(args)], n.Flags()...)...)
}

// Run runs the command to its end.
func (c Command) Run(t T) Result {
	t.Helper()
	return c.Start(t).Wait()
}

// Process is a started Command. It is killed at the end of the test at the latest.
type Process struct {
	t       T
	command Command
	process *process
	// Output goes to files, not pipes: whatever the program wrote before it made a call can then
	// be read by the time that a proxy sees the call.
	stdout, stderr string
	pipe           *pipe // nil unless stdout is to be blocked
}

// Start starts the command. Its output is shown if the test fails while it still runs.
func (c Command) Start(t T) *Process {
	t.Helper()
	p := c.start(t)
	t.Cleanup(func() {
		if t.Failed() && p.Running() {
			p.show()
		}
		p.Kill()
	})
	return p
}

func (c Command) start(t T) *Process {
	t.Helper()
	if c.Path == "" {
		c.Path = Binary(t)
	}
	dir, home := TempDir(t), TempDir(t)
	p := &Process{t: t, command: c, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr")}
	target := p.stdout
	if c.piped {
		p.pipe = newPipe(t, p.stdout)
		target = p.pipe.path
	}
	stdout, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err, "create a file")
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	must(t, err, "create a file")
	defer stderr.Close()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = cmp.Or(c.Dir, home), stdout, stderr
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + dir,
		"SSL_CERT_FILE=" + WriteFile(t, "ca.crt", TrustedCA().PEM), "SSL_CERT_DIR=" + home,
	}
	if !hasRealWaits(t) {
		cmd.Env = append(cmd.Env, thriftyRuntime...)
	}
	cmd.Env = append(append(cmd.Env, c.Env...), failOnRaces(t))
	if c.isolate != nil {
		cmd.Env = append([]string{}, c.Env...) // nil would mean this process's.
	}
	p.process, err = launcher{isolate: c.isolate}.startProcess(cmd)
	must(t, err, "start "+c.Path)
	return p
}

// PID returns the process ID.
func (p *Process) PID() int { return p.process.cmd.Process.Pid }

// Running reports whether the program has not ended yet.
func (p *Process) Running() bool { return !p.process.exited() }

// Signal sends a signal.
func (p *Process) Signal(sig syscall.Signal) { p.process.signal(sig) }

// Kill sends SIGKILL and waits for the end. It may be called from a proxy's hook.
func (p *Process) Kill() { p.process.kill() }

// Stdout returns what the program has written so far.
func (p *Process) Stdout() string { return readFrom(p.stdout, 0) }

// Stderr returns what the program has written so far.
func (p *Process) Stderr() string { return readFrom(p.stderr, 0) }

// Wait waits for the program to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	timeout := cmp.Or(p.command.Timeout, Timeout)
	select {
	case <-p.process.done:
	case <-time.After(timeout):
		p.t.Fatalf("%s %q did not end in %s", p.command.Path, p.command.Args, timeout)
	}
	state := p.process.cmd.ProcessState
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: state.ExitCode(), State: state}
}

func (p *Process) show() {
	p.t.Logf("%s %s\n--- end of stdout\n%s--- end of stderr\n%s", filepath.Base(p.command.Path),
		strings.Join(p.command.Args, " "), tail(p.stdout, 100), tail(p.stderr, 60))
}

// readFrom returns nothing for a file that is gone, as all are after Ctrl-C.
func readFrom(path string, offset int64) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	return string(sure(io.ReadAll(io.NewSectionReader(f, offset, 1<<62))))
}
