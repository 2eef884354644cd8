package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// beEngine is what the test binary does when a gateway launches it, with the arguments PORT, FOLDER and a trait.
// Each process leaves a file in the folder. An engine has one slot, and holds requests that say "hold" until the
// folder has a file "release".
func beEngine(args []string) {
	port, dir, trait := args[0], args[1], args[2]
	if trait == "worker" {
		signal.Ignore(syscall.SIGTERM)
	}
	_ = os.WriteFile(filepath.Join(dir, fmt.Sprint(os.Getpid(), ".pid")), []byte(os.Getenv("CUDA_VISIBLE_DEVICES")), 0o600)
	switch trait {
	case "crashes":
		fmt.Println("out of memory")
		os.Exit(3)
	case "worker", "never-listens":
		time.Sleep(2 * patience)
		return
	case "forks": // a worker that leaves the session, has no environment, and will not listen
		worker := exec.Command(os.Args[0], "engine", "", dir, "worker")
		worker.Env, worker.SysProcAttr = []string{}, &syscall.SysProcAttr{Setsid: true}
		_ = worker.Start()
	}
	var asleep atomic.Bool
	var warmed atomic.Int32
	server := http.Server{Addr: "127.0.0.1:" + port, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch c := (call{r, w, string(body)}); {
		case r.URL.Path == "/v1/models":
			c.json(http.StatusOK, `{"data":[{"id":"m","owned_by":"llamacpp"}]}`)
		case r.URL.Path == "/props":
			c.json(http.StatusOK, `{"total_slots":1}`)
		case r.Method == http.MethodGet:
			c.json(http.StatusOK, `{"is_sleeping":`+strconv.FormatBool(asleep.Load())+`}`)
		case r.URL.Path == "/sleep" && trait == "sleeps" || r.URL.Path == "/wake_up":
			asleep.Store(r.URL.Path == "/sleep")
		case r.URL.Path == "/sleep" || asleep.Load():
			http.NotFound(w, r)
		case strings.Contains(c.body, "the operator's own"):
			warmed.Add(1)
		default:
			for strings.Contains(c.body, "hold") && r.Context().Err() == nil {
				if _, err := os.Stat(filepath.Join(dir, "release")); err == nil {
					break
				}
				c.work(5 * time.Millisecond)
			}
			w.Header().Set("X-Engine", fmt.Sprint(os.Getpid()))
			w.Header().Set("X-Warmed", fmt.Sprint(warmed.Load()))
			c.answer()
		}
	})}
	time.AfterFunc(2*patience, func() { os.Exit(1) }) // in case a failed test leaves it behind
	_ = server.ListenAndServe()
}
