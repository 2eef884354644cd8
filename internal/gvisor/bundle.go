package gvisor

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// Links returns those of /bin, /lib and their like that are links on this machine. A sandbox has the same.
func Links() map[string]string {
	links := map[string]string{}
	for _, path := range []string{"/bin", "/lib", "/lib64", "/sbin"} {
		if target, err := os.Readlink(path); err == nil {
			links[path] = target
		}
	}
	return links
}

func writeBundle(dir string, spec Spec, networkNamespace string) error {
	const openFiles = 1 << 16
	devices, err := gpuDevices(spec.GPUs)
	if err != nil {
		return err
	}
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "tmpfs"},
	}
	for _, path := range slices.Sorted(slices.Values(spec.Files)) {
		if _, err := os.Stat(path); err != nil {
			return err
		}
		mounts = append(mounts, specs.Mount{Destination: path, Type: "bind", Source: path, Options: []string{"rbind", "ro"}})
	}
	bundle, err := json.Marshal(specs.Spec{
		Version: specs.Version, Hostname: "sandbox", Root: &specs.Root{Path: "rootfs"}, Mounts: mounts,
		Process: &specs.Process{
			Args: spec.Args, Env: spec.Env, Cwd: "/", NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles}},
		},
		Linux: &specs.Linux{Devices: devices, Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace},
			{Type: specs.NetworkNamespace, Path: networkNamespace},
		}},
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(writeRoot(filepath.Join(dir, "rootfs")), os.WriteFile(filepath.Join(dir, "config.json"), bundle, 0o600))
}

// writeRoot makes the little that programs take for granted: a name for the host and the user, and the way to libraries.
func writeRoot(root string) error {
	errs := []error{
		os.MkdirAll(filepath.Join(root, "etc"), 0o755),
		os.WriteFile(filepath.Join(root, "etc/hosts"), []byte("127.0.0.1 localhost sandbox\n"), 0o644),
		os.WriteFile(filepath.Join(root, "etc/passwd"), []byte("root:x:0:0::/tmp:/bin/sh\n"), 0o644),
	}
	for path, target := range Links() {
		errs = append(errs, os.Symlink(target, filepath.Join(root, path)))
	}
	return errors.Join(errs...)
}
