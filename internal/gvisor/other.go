//go:build !linux

package gvisor

import (
	"net/netip"
	"os"
	"os/exec"
	"syscall"
)

func newNetwork() (*os.File, netip.Addr, error) { return nil, netip.Addr{}, Usable() }

func deviceNumbers(string) (major, minor int64, err error) { return 0, 0, Usable() }

func endsWithThread() *syscall.SysProcAttr { return nil }

func startHeld(*exec.Cmd, func(int) error) error { return Usable() }
