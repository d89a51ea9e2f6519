//go:build e2e && linux

// Package sandbox runs a program as root of new user, mount, network, pid, cgroup, uts and ipc namespaces, in which
// a kubelet can run. Outside them it has no privilege, and it has no route out. What it writes is in memory, and all
// of it ends with the process that started it, however that ends.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// The sandbox's own network. It has no DNS and no proxy for Services.
const (
	// NodeIP is the address of Bridge, and so the pods' gateway.
	NodeIP    = "10.88.0.1"
	PodSubnet = "10.88.0.0/16"
	Bridge    = "cni0"
	// APIServerIP and ServiceIP are the addresses of ServiceSubnet that a program can listen on.
	APIServerIP   = "10.96.0.1"
	ServiceIP     = "10.96.0.2"
	ServiceSubnet = "10.96.0.0/16"
)

const (
	// unprivilegedID is who root becomes, and the start of the range that it maps.
	unprivilegedID = 100000
	// mappedIDs reaches 65532, the user of pinwatch's image.
	mappedIDs = 65536
)

// stageVariable tells a copy of the program where it is.
const (
	stageVariable = "PINWATCH_SANDBOX"
	stageInit     = "init"
	stageInside   = "inside"
)

// awaitMaps is the first program in the namespaces. It says so on descriptor 3, and waits for a line on its input.
// Only a program that is started once its user is mapped to root gets root's capabilities.
const awaitMaps = `echo >&3 && read -r _ && exec "$@" 3>&-`

// Program is what Run runs. Any user must be able to read its files, and it must call Entered before all else.
type Program struct {
	Path, Dir string
	Args, Env []string
}

// Entered reports whether this process runs in a sandbox. In the sandbox's first process it does that one's work, and never returns.
func Entered() bool {
	if os.Getenv(stageVariable) == stageInit && os.Getpid() == 1 {
		os.Exit(runInit())
	}
	return os.Getenv(stageVariable) == stageInside
}

// Run runs the program to its end, with this process's output, and returns its exit code.
func Run(p Program) (int, error) {
	entered, enteredWriter, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer entered.Close()
	args := []string{"--user", "--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc", "--fork", "sh", "-c", awaitMaps, "sh", p.Path}
	cmd := exec.Command("unshare", append(args, p.Args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, os.Stdout, os.Stderr
	cmd.Env = append([]string{stageVariable + "=" + stageInit}, p.Env...)
	cmd.ExtraFiles = []*os.File{enteredWriter}
	// Ctrl-C is for this process alone. The sandbox ends when its input closes.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: unprivilegedID, Gid: unprivilegedID}
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	err = cmd.Start()
	enteredWriter.Close()
	if err != nil {
		return 0, err
	}

	if _, err = entered.Read(make([]byte, 1)); err != nil {
		err = errors.New("make a user namespace: Ubuntu allows one after sysctl kernel.apparmor_restrict_unprivileged_userns=0")
	} else if err = mapIDs(cmd.Process.Pid); err == nil {
		_, err = fmt.Fprintln(lifeline)
	}
	if err != nil {
		lifeline.Close()
	}
	_ = cmd.Wait() // the outcome is read from ProcessState
	return cmd.ProcessState.ExitCode(), err
}

// mapIDs makes the process's user the root of its namespace, with a range of further IDs for the pods.
func mapIDs(pid int) error {
	if os.Geteuid() != 0 {
		return errors.Join(mapSubordinateIDs(pid, "uid", os.Geteuid()), mapSubordinateIDs(pid, "gid", os.Getegid()))
	}
	mapping := fmt.Appendf(nil, "0 %d %d\n", unprivilegedID, mappedIDs)
	return errors.Join(
		os.WriteFile(fmt.Sprintf("/proc/%d/uid_map", pid), mapping, 0),
		os.WriteFile(fmt.Sprintf("/proc/%d/gid_map", pid), mapping, 0))
}

// mapSubordinateIDs takes the range from /etc/subuid or /etc/subgid, as rootless containers do.
func mapSubordinateIDs(pid int, kind string, own int) error {
	me, err := user.Current()
	if err != nil {
		return err
	}
	ranges, err := os.ReadFile("/etc/sub" + kind)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(ranges)) {
		fields := strings.Split(line, ":")
		if len(fields) != 3 || (fields[0] != me.Username && fields[0] != me.Uid) {
			continue
		}
		cmd := exec.Command("new"+kind+"map", strconv.Itoa(pid), "0", strconv.Itoa(own), "1", "1", fields[1], strconv.Itoa(mappedIDs-1))
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s, from the package uidmap: %w\n%s", cmd, err, out)
		}
		return nil
	}
	return fmt.Errorf("/etc/sub%s gives %s no IDs: add %d with usermod --add-sub%[1]ss", kind, me.Username, mappedIDs)
}
