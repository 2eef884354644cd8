//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A testbed gives one core to the proxies, and another to this process with its mocks and load.
type testbed struct {
	proxyCore int
	// descriptors is how many files each process may have open.
	descriptors int
}

func newTestbed(t *testing.T) testbed {
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	if allowed.Count() < 2 {
		t.Fatal("measuring needs two cores")
	}
	var cores []int
	for core := 0; len(cores) < 2; core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	pin(t, os.Getpid(), only(cores[0]))
	threads := runtime.GOMAXPROCS(1)
	t.Cleanup(func() {
		pin(t, os.Getpid(), &allowed)
		runtime.GOMAXPROCS(threads)
	})
	t.Setenv("GOMAXPROCS", "1")
	t.Setenv("TOKIO_WORKER_THREADS", "1")

	// Children get the raised limit only if it is set explicitly.
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	limit.Cur = limit.Max
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	return testbed{proxyCore: cores[1], descriptors: int(limit.Max)}
}

func (b testbed) place(t *testing.T, proxy *server) *server {
	pin(t, proxy.cmd.Process.Pid, only(b.proxyCore))
	return proxy
}

func only(core int) *unix.CPUSet {
	var set unix.CPUSet
	set.Set(core)
	return &set
}

func pin(t *testing.T, pid int, cores *unix.CPUSet) {
	for range 2 { // The second pass finds threads that began during the first.
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		must(t, err)
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			must(t, err)
			if err := unix.SchedSetaffinity(id, cores); !errors.Is(err, unix.ESRCH) {
				must(t, err)
			}
		}
	}
}

// cpuTime is the user and system time of all of the server's threads, past and present.
func (s *server) cpuTime(t *testing.T) time.Duration {
	const schedulerClock = 2
	clock := int32(^s.cmd.Process.Pid<<3 | schedulerClock) // as clock_getcpuclockid makes it
	var used unix.Timespec
	must(t, unix.ClockGettime(clock, &used))
	return time.Duration(used.Nano())
}

func (s *server) residentBytes(t *testing.T) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.cmd.Process.Pid))
	must(t, err)
	var mapped, resident int
	_, err = fmt.Sscan(string(text), &mapped, &resident)
	must(t, err)
	return float64(resident * os.Getpagesize())
}

// A sample is what one turn of a load cost a proxy.
type sample struct {
	units     int // requests or chunks
	cpu, wall time.Duration
}

// measure runs work, which says how many units it did.
func (s *server) measure(t *testing.T, work func() int) sample {
	began, used := time.Now(), s.cpuTime(t)
	units := work()
	if units == 0 {
		t.Fatalf("%s relayed nothing in %v", s.name, time.Since(began))
	}
	return sample{units, s.cpuTime(t) - used, time.Since(began)}
}

// profile has perf record the server until stop is called.
func (s *server) profile(t *testing.T, path string) (stop func()) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	perf := startServer(t, "perf", s.addr, exec.Command("perf", "record", "-g", "-o", path, "-p", strconv.Itoa(s.cmd.Process.Pid)))
	perf.await(t, settleLimit, func() error {
		_, err := os.Stat(path)
		return err
	})
	return func() {
		must(t, perf.cmd.Process.Signal(os.Interrupt))
		select {
		case <-perf.exited:
		case <-time.After(settleLimit):
			t.Fatalf("perf still runs %v after SIGINT", settleLimit)
		}
	}
}
