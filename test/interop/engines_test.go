//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// model is the name under which every engine serves SmolLM2-135M-Instruct.
const model = "smol"

// engineCommand keeps the maths libraries to one thread, so that engines share a small machine evenly.
func engineCommand(program string, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"OMP_NUM_THREADS=1", "MKL_NUM_THREADS=1"}, env)
	return cmd
}

func hostAndPortFlags(addr string) []string {
	host, port, _ := strings.Cut(addr, ":")
	return []string{"--host", host, "--port", port}
}

// startLlamaServers leaves slots and the prompt cache at llama.cpp's defaults.
func startLlamaServers(t *testing.T, count int, extraFlags ...string) []*server {
	t.Helper()
	flags := []string{"--model", installed(t, "gguf/smol.gguf"), "--alias", model, "--threads", "1", "--metrics", "--offline"}
	var engines []*server
	for _, addr := range freeAddrs(t, count) {
		cmd := engineCommand(installed(t, "llama.cpp/bin/llama-server"), nil, slices.Concat(flags, hostAndPortFlags(addr), extraFlags)...)
		engines = append(engines, startServer(t, "llama-server", addr, cmd))
	}
	for _, engine := range engines {
		engine.awaitOK(t, startLimit, engine.url()+"/health")
	}
	return engines
}

func vllmSettings(t *testing.T) (env, args []string) {
	home := t.TempDir()
	env = []string{
		"VLLM_NO_USAGE_STATS=1", "DO_NOT_TRACK=1", "HF_HUB_OFFLINE=1",
		"VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo",
		"VLLM_CPU_KVCACHE_SPACE=1", "VLLM_CPU_OMP_THREADS_BIND=nobind",
		"VLLM_CACHE_ROOT=" + home, "VLLM_CONFIG_ROOT=" + home,
	}
	// The vllm command fails in this build: it looks up a package named vllm, not vllm-cpu.
	return env, []string{
		"-m", "vllm.entrypoints.launchers.api_server.entry",
		"--model", installed(t, "model"), "--served-model-name", model,
		"--dtype", "float32", "--max-model-len", "4096", "--enforce-eager",
		"--enable-prompt-tokens-details",
	}
}

func startVLLM(t *testing.T) *server {
	t.Helper()
	addr := freeAddrs(t, 1)[0]
	env, args := vllmSettings(t)
	cmd := engineCommand(installed(t, "vllm/bin/python"), env, slices.Concat(args, hostAndPortFlags(addr))...)
	engine := startServer(t, "vLLM", addr, cmd)
	engine.awaitOK(t, startLimit, engine.url()+"/health")
	return engine
}

func startOllama(t *testing.T) *server {
	t.Helper()
	addr, home := freeAddrs(t, 1)[0], t.TempDir()
	program := installed(t, "ollama/bin/ollama")
	env := []string{
		"HOME=" + home, "OLLAMA_MODELS=" + filepath.Join(home, "models"),
		"OLLAMA_HOST=" + addr, "OLLAMA_NO_CLOUD=1",
	}
	engine := startServer(t, "Ollama", addr, engineCommand(program, env, "serve"))
	engine.awaitOK(t, startLimit, engine.url()+"/api/version")

	modelfile := filepath.Join(home, "Modelfile")
	recipe := fmt.Sprintf("FROM %q\nPARAMETER num_thread 1\n", installed(t, "gguf/smol.gguf"))
	if err := os.WriteFile(modelfile, []byte(recipe), 0o600); err != nil {
		t.Fatal(err)
	}
	if output, err := engineCommand(program, env, "create", model, "--file", modelfile).CombinedOutput(); err != nil {
		t.Fatalf("importing the model into Ollama: %v\n%s", err, output)
	}
	return engine
}

func engineAt(t *testing.T, engines []*server, addr string) *server {
	t.Helper()
	i := slices.IndexFunc(engines, func(engine *server) bool { return engine.addr == addr })
	if i < 0 {
		t.Fatalf("the gateway named replica %q, which is none of its backends", addr)
	}
	return engines[i]
}
