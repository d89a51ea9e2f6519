//go:build !linux

package harness

import "syscall"

// With no parent-death signal, the janitor alone ends the children of a process that crashed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
