//go:build interop

package interop

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// containers runs a pod's as plain processes, under a token of its service account. They share the file system and the
// network with all else, so in their arguments, variables and ConfigMaps the mount paths, 0.0.0.0 and 127.0.0.1 are replaced.
// One that ends is not started again.
type containers struct {
	*pod
	kubelet   *kubelet
	dir       string
	localize  *strings.Replacer
	processes []*server // in the order of their start
	passes    int32     // of the readiness probes, in a row
}

func (c *containers) start() error {
	all := slices.Concat(c.Spec.InitContainers, c.Spec.Containers)
	pairs := []string{"0.0.0.0:", c.ip + ":", "127.0.0.1:", "127" + strings.TrimPrefix(c.ip, "10") + ":"}
	for _, mount := range c.Spec.Containers[0].VolumeMounts {
		pairs = append(pairs, mount.MountPath, filepath.Join(c.dir, mount.Name))
	}
	c.localize = strings.NewReplacer(pairs...)
	if err := c.writeVolumes(); err != nil {
		return err
	}
	if err := c.writeKubeconfig(); err != nil {
		return err
	}
	for i, container := range all {
		process, err := c.startProcess(container)
		if err != nil {
			return err
		}
		if i >= len(c.Spec.InitContainers) || container.RestartPolicy != nil {
			c.processes = append(c.processes, process)
		} else if <-process.exited; !process.cmd.ProcessState.Success() {
			return fmt.Errorf("%s ended with %v", container.Name, process.cmd.ProcessState)
		}
	}
	return nil
}

func (c *containers) writeKubeconfig() error {
	if c.Spec.ServiceAccountName == "" {
		return nil
	}
	token, err := c.cluster.client.CoreV1().ServiceAccounts(c.Namespace).
		CreateToken(c.cluster.t.Context(), c.Spec.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return c.cluster.writeKubeconfig(filepath.Join(c.dir, "kubeconfig"), token.Status.Token, c.Namespace)
}

func (c *containers) writeVolumes() error {
	for _, volume := range c.Spec.Volumes {
		dir := filepath.Join(c.dir, volume.Name)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		files, err := c.filesOf(volume)
		if err != nil {
			return err
		}
		for name, text := range files {
			if last, _ := os.ReadFile(filepath.Join(dir, name)); string(last) != string(text) {
				if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c *containers) filesOf(volume corev1.Volume) (map[string][]byte, error) {
	if volume.Secret != nil {
		return c.secret(volume.Secret.SecretName)
	}
	files := map[string][]byte{}
	if volume.ConfigMap != nil {
		found, exists, _ := c.kubelet.configMaps.GetByKey(c.Namespace + "/" + volume.ConfigMap.Name)
		if !exists {
			return nil, fmt.Errorf("there is no ConfigMap %s", volume.ConfigMap.Name)
		}
		for name, text := range found.(*corev1.ConfigMap).Data {
			files[name] = []byte(c.localize.Replace(text))
		}
	}
	return files, nil
}

func (c *containers) secret(name string) (map[string][]byte, error) {
	secret, err := c.cluster.client.CoreV1().Secrets(c.Namespace).Get(c.cluster.t.Context(), name, metav1.GetOptions{})
	return secret.Data, err
}

func (c *containers) startProcess(container corev1.Container) (*server, error) {
	cmd := exec.Command(c.kubelet.program(container))
	cmd.SysProcAttr = endsWithTests()
	if len(container.Command) > 0 { // It runs as the pod's user too, in a user namespace.
		user := []syscall.SysProcIDMap{{ContainerID: int(*c.Spec.SecurityContext.RunAsUser), Size: 1}}
		cmd = &exec.Cmd{Path: cmp.Or(c.cluster.images[container.Command[0]], c.localize.Replace(container.Command[0])), Args: slices.Clone(container.Command), SysProcAttr: cmd.SysProcAttr}
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = syscall.CLONE_NEWUSER, user, user
	}
	for _, arg := range container.Args {
		cmd.Args = append(cmd.Args, c.localize.Replace(arg))
	}
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig")}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil {
			data, err := c.secret(from.SecretKeyRef.Name)
			if err != nil {
				return nil, err
			}
			variable.Value = string(data[from.SecretKeyRef.Key])
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+c.localize.Replace(variable.Value))
	}
	return launch(container.Name, c.ip, filepath.Join(c.dir, container.Name+".log"), cmd)
}

// launch is startServer for a process that no test waits for.
func launch(name, addr, logPath string, cmd *exec.Cmd) (*server, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, cmp.Or(cmd.SysProcAttr, endsWithTests())
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &server{name: name, addr: addr, cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(s.exited)
	}()
	return s, nil
}

// probe also brings the volumes up to date. A pod that has passed is asked less often, to spare the processor.
func (c *containers) probe() bool {
	if c.passes > 0 {
		time.Sleep(10 * pollInterval)
	}
	_ = c.writeVolumes() // While the API server is away, they stay as they are.
	all := slices.Concat(c.Spec.InitContainers, c.Spec.Containers)
	if c.passes++; slices.ContainsFunc(all, c.failsProbe) {
		c.passes = 0
	}
	return !slices.ContainsFunc(all, func(one corev1.Container) bool {
		return one.ReadinessProbe != nil && c.passes < one.ReadinessProbe.SuccessThreshold
	})
}

func (c *containers) failsProbe(container corev1.Container) bool {
	switch probe := container.ReadinessProbe; {
	case probe == nil:
		return false
	case probe.TCPSocket != nil:
		conn, err := net.Dial("tcp", c.address(probe.TCPSocket.Port.String()))
		return err != nil || conn.Close() != nil
	default:
		response, err := send(c.cluster.t.Context(), http.MethodGet, "http://"+c.address(probe.HTTPGet.Port.String())+probe.HTTPGet.Path, nil)
		if refusalIn(err).status == http.StatusNoContent {
			return false
		}
		return err != nil || response.Body.Close() != nil
	}
}

// address takes a port's number or its name.
func (p *pod) address(port string) string {
	for _, named := range p.Spec.Containers[0].Ports {
		if named.Name == port {
			port = strconv.Itoa(int(named.ContainerPort))
		}
	}
	return net.JoinHostPort(p.ip, port)
}

// stop goes backwards, so that sidecars are last.
func (c *containers) stop(ctx context.Context) {
	for _, process := range slices.Backward(c.processes) {
		_ = process.cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
		select {
		case <-process.exited:
		case <-ctx.Done():
			process.kill()
		}
	}
}

// crash kills the last container of a pod that is ready.
func (p *pod) crash() {
	processes := p.workload.(*containers).processes
	processes[len(processes)-1].kill()
}

func (c *containers) log() (text string) {
	paths, _ := filepath.Glob(filepath.Join(c.dir, "*.log"))
	for _, path := range paths {
		text += fmt.Sprintf("%s:\n%s\n", filepath.Base(path), tail(path))
	}
	return text
}
