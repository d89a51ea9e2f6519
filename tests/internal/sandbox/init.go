//go:build e2e && linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// runInit is the sandbox's PID 1. When it returns, the kernel ends every other process and frees every mount.
func runInit() int {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // any end of it means that the process outside has gone
		os.Exit(1)
	}()
	code, err := furnishAndRun()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		return 1
	}
	return code
}

func furnishAndRun() (int, error) {
	for _, furnish := range []func() error{mountFolders, mountCgroups, makeNetwork} {
		if err := furnish(); err != nil {
			return 0, err
		}
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), stageVariable+"="+stageInside, "TMPDIR=/var/tmp")
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	// Every orphan becomes this process's child, as each container's shim does.
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		case pid == cmd.Process.Pid && status.Signaled():
			return 0, fmt.Errorf("%s: %s", cmd.Path, status.Signal())
		case pid == cmd.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}

func mount(kind, path string, flags uintptr, options string) error {
	if err := syscall.Mount(kind, path, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", kind, path, err)
	}
	return nil
}

const kernelFiles = syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC

// mountFolders covers every folder in which the kubelet, containerd or the tests write.
func mountFolders() error {
	// unshare has cut the mounts off from the machine's. The kubelet needs them shared with its pods.
	err := errors.Join(mount("", "/", syscall.MS_REC|syscall.MS_SHARED, ""), mount("proc", "/proc", kernelFiles, ""))
	for _, path := range []string{"/run", "/var/lib", "/var/log", "/var/tmp", "/dev/shm"} {
		err = errors.Join(err, mount("tmpfs", path, 0, "mode=755"))
	}
	return errors.Join(err, mount("sysfs", "/sys", kernelFiles, ""))
}

// mountCgroups mounts them read-only: the kubelet must see them, but sets no limit.
func mountCgroups() error {
	const root, flags = "/sys/fs/cgroup", kernelFiles | syscall.MS_RDONLY
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	var hierarchies []string // those of cgroup v1, each as its controllers
	for line := range strings.Lines(string(memberships)) {
		if controllers := strings.Split(line, ":")[1]; controllers != "" {
			hierarchies = append(hierarchies, controllers)
		}
	}
	if !slices.Contains(hierarchies, "memory") {
		return mount("cgroup2", root, flags, "")
	}
	err = mount("tmpfs", root, kernelFiles, "mode=755")
	for _, controllers := range hierarchies {
		if path := filepath.Join(root, controllers); err == nil && !strings.HasPrefix(controllers, "name=") {
			err = errors.Join(os.Mkdir(path, 0o755), mount("cgroup", path, flags, controllers))
		}
	}
	return err
}

const network = `link set lo up
address add ` + APIServerIP + `/32 dev lo
address add ` + ServiceIP + `/32 dev lo
link add ` + Bridge + ` address 02:00:0a:58:00:01 type bridge
address add ` + NodeIP + `/16 dev ` + Bridge + `
link set ` + Bridge + ` up
`

// makeNetwork gives the bridge a fixed hardware address. It would else take one from a pod, and change it when that pod ends.
func makeNetwork() error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(network)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make the network with ip, from the package iproute2: %w\n%s", err, out)
	}
	return errors.Join(syscall.Sethostname([]byte("node")), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}
