package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// process is a child in a process group of its own, which does not outlive this process.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	log  string // a server's output
	// quit, if set, is tried before SIGKILL, for a server that must end its own children.
	quit syscall.Signal
}

// janitorScript cleans up when its input closes, which happens however this process ends, a panic
// or SIGKILL included. Each line of input lists the live process groups; its arguments are folders.
const janitorScript = `while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }`

// workspace owns what the harness has put on the machine.
type workspace struct {
	dir     string // for files
	fastDir string // for databases: in memory where the system offers that
	janitor *exec.Cmd
	spawn   chan func()

	mu        sync.Mutex
	toJanitor io.WriteCloser
	live      map[*process]bool
	closed    bool
}

var current = sync.OnceValues(func() (*workspace, error) {
	dir, err := os.MkdirTemp("", "pinwatch-")
	if err != nil {
		return nil, err
	}
	// A store that runs as another user must reach its own folder. Each folder inside is private.
	if err := os.Chmod(dir, 0o711); err != nil {
		return nil, err
	}
	s := &workspace{dir: dir, fastDir: dir, live: map[*process]bool{}, spawn: make(chan func())}
	if roomy("/dev/shm") {
		if fast, err := os.MkdirTemp("/dev/shm", "pinwatch-"); err == nil {
			s.fastDir = fast
		}
	}
	s.janitor = exec.Command("sh", "-c", janitorScript, "janitor", s.dir, s.fastDir)
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if s.toJanitor, err = s.janitor.StdinPipe(); err != nil {
		return nil, err
	}
	go func() {
		// The parent-death signal follows the thread that forked, so that thread must never end.
		runtime.LockOSThread()
		for f := range s.spawn {
			f()
		}
	}()
	return s, s.janitor.Start()
})

// roomy reports whether dir can hold a few etcd databases; a container's /dev/shm often cannot.
func roomy(dir string) bool {
	var fs syscall.Statfs_t
	return syscall.Statfs(dir, &fs) == nil && fs.Bavail*uint64(fs.Bsize) >= 2<<30
}

var shutdown = sync.OnceFunc(func() {
	s, err := current()
	if err != nil {
		return
	}
	s.mu.Lock()
	s.closed = true
	var live []*process
	for p := range s.live {
		live = append(live, p)
	}
	s.mu.Unlock()
	for _, p := range live {
		p.kill()
	}
	s.toJanitor.Close()
	_ = s.janitor.Wait() // nothing more can be done about a folder that will not go
})

// track requires s.mu.
func (s *workspace) track(p *process, live bool) {
	if live {
		s.live[p] = true
	} else {
		delete(s.live, p)
	}
	var groups []any
	for p := range s.live {
		groups = append(groups, p.cmd.Process.Pid)
	}
	fmt.Fprintln(s.toJanitor, groups...)
}

func startProcess(cmd *exec.Cmd) (*process, error) { return launcher{}.startProcess(cmd) }

// launcher starts the programs of one server.
type launcher struct {
	dir  string              // their working folder, which also takes their output
	env  []string            // KEY=value
	user *syscall.Credential // nil: this process's
	quit syscall.Signal      // see process
	// isolate, if set, adds to the attributes of each program.
	isolate func(*syscall.SysProcAttr)
}

func (l launcher) startProcess(cmd *exec.Cmd) (*process, error) {
	s, err := current()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the harness is shutting down")
	}
	cmd.SysProcAttr = childAttributes()
	cmd.SysProcAttr.Credential = l.user
	if l.isolate != nil {
		l.isolate(cmd.SysProcAttr)
	}
	cmd.WaitDelay = 5 * time.Second
	started := make(chan error)
	s.spawn <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, done: make(chan struct{}), quit: l.quit}
	s.track(p, true)
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		s.mu.Lock()
		s.track(p, false)
		s.mu.Unlock()
		close(p.done)
	}()
	return p, nil
}

// thriftyRuntime has a Go program spend memory to save CPU, which is what the tests are short of.
var thriftyRuntime = []string{"GOGC=400", "GODEBUG=madvdontneed=0,gcshrinkstackoff=1"}

// startServer starts a program whose output goes to a file in dir.
func startServer(dir, path string, args ...string) (*process, error) {
	return launcher{dir: dir}.start(path, args...)
}

func (l launcher) start(path string, args ...string) (*process, error) {
	log, err := os.CreateTemp(l.dir, filepath.Base(path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.dir, log, log
	cmd.Env = slices.Concat([]string{"HOME=" + l.dir, "TMPDIR=" + l.dir}, thriftyRuntime, l.env)
	p, err := l.startProcess(cmd)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", path, err)
	}
	p.log = log.Name()
	return p, nil
}

// run runs a program to its end, and gives the end of its output if it fails.
func (l launcher) run(path string, args ...string) error {
	p, err := l.start(path, args...)
	if err != nil {
		return err
	}
	defer p.kill()
	if !p.endsWithin(Timeout) {
		return fmt.Errorf("%s did not end in %s\n%s", p.cmd, Timeout, tail(p.log, 30))
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %s\n%s", p.cmd, p.cmd.ProcessState, tail(p.log, 30))
	}
	return nil
}

// await waits until a server is ready, and gives the end of its output if it never is.
func (p *process) await(ready func() error) error {
	err := retry(2*Timeout, func() error {
		if p.exited() {
			return permanent{fmt.Errorf("it ended: %s", p.cmd.ProcessState)}
		}
		return ready()
	})
	if err != nil {
		return fmt.Errorf("%s did not come up: %w\n%s", filepath.Base(p.cmd.Path), err, tail(p.log, 30))
	}
	return nil
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) endsWithin(timeout time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(timeout):
		return false
	}
}

func (p *process) signal(sig syscall.Signal) {
	if !p.exited() {
		_ = syscall.Kill(-p.cmd.Process.Pid, sig) // it fails only if the process has just ended
	}
}

// kill does nothing to a process that was never started.
func (p *process) kill() {
	if p == nil {
		return
	}
	if p.quit != 0 {
		p.signal(p.quit)
		p.endsWithin(10 * time.Second)
	}
	p.signal(syscall.SIGKILL)
	<-p.done
}

func tail(path string, n int) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(data), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}
