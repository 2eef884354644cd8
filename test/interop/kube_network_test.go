//go:build interop

package interop

import (
	"archive/zip"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// crdsVariable names the folder of CRDs to the process in the private network.
const crdsVariable = "HEADWAY_INTEROP_CRDS"

// inClusterNetwork runs a top-level test again in a process with a network of its own. EndpointSlices refuse loopback
// addresses, so pods get some of 10.0.0.0/8. In that network all of those are local, and there is no other interface:
// nothing can leave it. So fetch, if there is one, first fills a folder with what the test needs.
func inClusterNetwork(t *testing.T, fetch func(t *testing.T, dir string), test func(dir string)) {
	if dir := os.Getenv(crdsVariable); dir != "" {
		raiseLoopback(t)
		useOwnResolver(t)
		test(dir)
		return
	}
	dir := t.TempDir()
	if fetch != nil {
		fetch(t, dir)
	}
	pattern := "^" + t.Name() + "$"
	if _, subtests, found := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); found {
		pattern += "/" + subtests
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", pattern, "-test.parallel", "4", "-test.timeout", flag.Lookup("test.timeout").Value.String())
	cmd.Env = append(os.Environ(), crdsVariable+"="+dir, "HEADWAY_BINARY="+gatewayBinary)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.SysProcAttr = endsWithTests()
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	if err := cmd.Start(); err != nil {
		t.Fatalf("making a private network, which needs user namespaces: %v", err)
	}
	must(t, cmd.Wait())
}

func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer func() { _ = unix.Close(socket) }()
	up, err := unix.NewIfreq("lo")
	must(t, err)
	up.SetUint16(unix.IFF_UP)
	must(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up))
	alias, err := unix.NewIfreq("lo:pods")
	must(t, err)
	must(t, alias.SetInet4Addr([]byte{10, 0, 0, 1})) // the mask defaults to /8
	must(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))
}

// useOwnResolver points this process and its children, which have mounts of their own, at the stand-in for the cluster's DNS.
func useOwnResolver(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	must(t, os.WriteFile(path, []byte("nameserver 127.0.0.1\n"), 0o600))
	must(t, unix.Mount(path, "/etc/resolv.conf", "", unix.MS_BIND, ""))
}

// fetchCRDs copies them from their Go modules to a folder. Those that a cluster need not have go to "optional" in it.
func fetchCRDs(t *testing.T, dir string) {
	must(t, os.Mkdir(filepath.Join(dir, "optional"), 0o700))
	copyFromModule(t, dir, "sigs.k8s.io/gateway-api", "config/crd/standard/gateway.networking.k8s.io_",
		"gatewayclasses.yaml", "gateways.yaml", "httproutes.yaml", "referencegrants.yaml")
	copyFromModule(t, dir, "sigs.k8s.io/gateway-api-inference-extension", "config/crd/bases/inference.networking.k8s.io_", "inferencepools.yaml")
	copyFromModule(t, filepath.Join(dir, "optional"), "github.com/llm-d/llm-d-router@v1.0.0", "config/crd/bases/llm-d.ai_", "inferenceobjectives.yaml")
	fetchLWS(t, dir)
	fetchKEDA(t, filepath.Join(dir, "keda"))
}

func copyFromModule(t *testing.T, dir, module, prefix string, names ...string) {
	cmd := exec.Command("go", "mod", "download", "-json", module)
	if strings.Contains(module, "@") { // It is not in go.mod, and must not get into go.sum or fetch a toolchain.
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOTOOLCHAIN=local")
	}
	// A module that asks for a newer Go fails the command, but is downloaded all the same.
	output, err := cmd.Output()
	var download struct{ Path, Version, Zip string }
	if json.Unmarshal(output, &download) != nil || download.Zip == "" {
		t.Fatalf("downloading %s: %v\n%s", module, err, output)
	}
	archive, err := zip.OpenReader(download.Zip)
	must(t, err)
	defer func() { _ = archive.Close() }()
	for _, name := range names {
		text, err := fs.ReadFile(archive, download.Path+"@"+download.Version+"/"+prefix+name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
}
