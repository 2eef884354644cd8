//go:build linux

// Command sandbox-agent runs inside each sandbox, where it serves commands, files and Python contexts to the gateway.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/headway-gateway/headway/internal/agent"
	"github.com/headway-gateway/headway/internal/agent/link"
)

func main() {
	// It only moves bytes, and each further thread costs memory in every warm sandbox.
	runtime.GOMAXPROCS(1)
	setup := flag.String("setup", "", "the agent's part of a template, as `JSON`")
	listen := flag.String("listen", "", "serve on this `address`, in place of standard input and output")
	installAt := flag.String("install", "", "only copy this program to `path`, as a pod's init container does")
	flag.Parse()
	var err error
	if *installAt != "" {
		err = install(*installAt)
	} else {
		err = run(*setup, *listen)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox-agent:", err)
		os.Exit(1)
	}
}

// install lets a pod run the agent in an image that lacks it.
func install(path string) error {
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, program, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, 0o755) // whatever the umask
}

func run(setupJSON, address string) error {
	if setupJSON == "" || flag.NArg() > 0 {
		return errors.New("the gateway starts this program inside a sandbox, as sandbox-agent --setup JSON [--listen ADDRESS]")
	}
	var setup link.Setup
	if err := json.Unmarshal([]byte(setupJSON), &setup); err != nil {
		return fmt.Errorf("--setup: %w", err)
	}
	if address == "" {
		in, out, err := agent.Stdio()
		if err != nil {
			return err
		}
		gateway := link.Serve(in, out)
		return agent.Serve(gateway, setup, gateway.Dial)
	}
	if setup.Proxy {
		return errors.New("--setup asks for a proxy, but with --listen there is no gateway to pass its connections to")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return agent.Serve(listener, setup, nil)
}
