//go:build interop

package interop

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const nodeToken = "a-token-for-the-tests"

// startSeaweedFS returns an S3 server, and the URL of a folder in a bucket there. It gives gateways their credentials.
func startSeaweedFS(t *testing.T) (*server, string) {
	t.Helper()
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value) // SeaweedFS takes the first two for its one user
	}
	dir, addrs := t.TempDir(), freeAddrs(t, 8)
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-master.electionTimeout=500ms",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-s3", "-s3.port.iceberg=0",
		"-s3.localSocket=" + filepath.Join(dir, "s3"), "-filer.localSocket=" + filepath.Join(dir, "filer"),
	}
	for i, part := range []string{"s3", "filer", "master", "volume"} {
		_, port, _ := net.SplitHostPort(addrs[2*i])
		_, grpcPort, _ := net.SplitHostPort(addrs[2*i+1])
		args = append(args, "-"+part+".port="+port, "-"+part+".port.grpc="+grpcPort)
	}
	cmd := exec.Command(installed(t, "seaweedfs/bin/weed"), args...)
	cmd.Dir = dir
	s3 := startServer(t, "SeaweedFS", addrs[0], cmd)
	s3.awaitOK(t, settleLimit, s3.url()+"/healthz")
	s3.await(t, settleLimit, func() error { // to its filer, a bucket is a folder
		_, err := exchangeJSON(http.MethodPut, "http://"+addrs[2]+"/buckets/slots/first", object{}, nil)
		return wanting(refusalIn(err).status == http.StatusCreated, "making the bucket: %v", err)
	})
	return s3, "s3://slots/headway?region=test&use_path_style=true&endpoint=" + s3.url()
}

// A slotRig is two llama.cpp servers. Gateways share a folder with the first, and reach the second's through a node.
type slotRig struct {
	engines []*server
	pools   string
}

func startSavingLlama(t *testing.T, flags ...string) (engine *server, dir string) {
	dir = t.TempDir()
	return startLlamaServers(t, 1, append(flags, "--slot-save-path", dir)...)[0], dir
}

func startSlotRig(t *testing.T, flags ...string) *slotRig {
	t.Helper()
	flags = slices.Clip(slices.Concat(flags, []string{"--parallel", "1", "--ctx-size", "4096", "--cache-ram", "0"}))
	near, nearDir := startSavingLlama(t, flags...)
	far, farDir := startSavingLlama(t, flags...)
	addr := freeAddrs(t, 1)[0]
	file := writeSlotSettings(t, fmt.Sprintf("role: node\nnode: {listen: %q, slots: %q, token: %s}", addr, farDir, nodeToken))
	node := startServer(t, "node", addr, exec.Command(gatewayBinary, "serve", "--config", file, "--state-dir", t.TempDir()))
	node.awaitOK(t, settleLimit, node.url()+"/healthz")
	return &slotRig{[]*server{near, far}, fmt.Sprintf(
		"node: {token: %s}\npools: [{name: test, backends: [{url: %q, kv: {slots: %q}}, {url: %q, kv: {node: %q}}]}]\n",
		nodeToken, near.url(), nearDir, far.url(), node.url())}
}

func writeSlotSettings(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "headway.yaml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// gateway starts one with that kvStore, and with nothing that an earlier one has learned.
func (r *slotRig) gateway(t *testing.T, store string) *gateway {
	t.Helper()
	g := startGateway(t, nil, "--config", writeSlotSettings(t, r.pools+"kvStore: {"+store+"}"))
	g.awaitSlots(t, len(r.engines))
	return g
}

// only leaves one replica to choose, and empties the slots of both.
func (r *slotRig) only(t *testing.T, g *gateway, chosen int) {
	t.Helper()
	g.awaitSlots(t, len(r.engines))
	for i, engine := range r.engines {
		_, err := exchangeJSON(http.MethodPost, engine.url()+"/slots/0?action=erase", object{}, &object{})
		must(t, err)
		g.setDraining(t, engine, i != chosen)
	}
}

type slotStatus struct {
	Tiers []struct {
		Name, Problem  string
		Files, Pending int
		Bytes          int64
	}
	Replicas []struct {
		Name, Model, Cache, Problem, Hint string
		Active                            bool
		Saving                            int
	}
}

// awaitSlots waits until so many replicas save slots, and no file is on its way.
func (g *gateway) awaitSlots(t *testing.T, replicas int) slotStatus {
	t.Helper()
	var status struct{ Slots slotStatus }
	g.await(t, settleLimit, func() error {
		status.Slots = slotStatus{}
		_, err := exchangeJSON(http.MethodGet, g.adminURL+"/api/v1/status", nil, &status)
		active, moving := 0, 0
		for _, r := range status.Slots.Replicas {
			if moving += r.Saving; r.Active {
				active++
			}
		}
		for _, tier := range status.Slots.Tiers {
			if tier.Problem == "" {
				moving += tier.Pending
			}
		}
		return wanting(active == replicas && moving == 0, "the slots have not settled: %+v, %v", status, err)
	})
	return status.Slots
}

// restores returns how many have been done from a tier, as the metrics write it.
func (g *gateway) restores(t *testing.T, tier string) string {
	t.Helper()
	return g.slotMetric(t, `restores_total{result="done",tier="`+tier+`"}`)
}

func (g *gateway) slotMetric(t *testing.T, series string) string {
	t.Helper()
	response, err := send(t.Context(), http.MethodGet, g.adminURL+"/metrics", nil)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	_, rest, _ := strings.Cut(string(text), "\nheadway_slot_"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// A talk is one conversation. Its last message is the next question.
type talk struct {
	random   *rand.Rand
	messages []message
	// known is the length of the last prompt, in tokens.
	known int
}

func newTalk(seed uint64, sentences int) *talk {
	random := rand.New(rand.NewPCG(seed, 9))
	return &talk{random: random, messages: []message{{"user", shippingLog(random, sentences)}}}
}

func (c *talk) request() chatRequest {
	return chatRequest{messages: slices.Clone(c.messages), tokens: 4, stream: true}
}

// turn returns the answer, and whether all of the last turn's prompt was reused.
func (c *talk) turn(t *testing.T, to *server) (got answer, reused bool) {
	t.Helper()
	request := c.request()
	if got = to.chat(t.Context(), request); !got.completes(request) {
		t.Fatalf("got %+v", got)
	}
	c.messages = append(c.messages, message{"assistant", got.text}, message{"user", shippingLog(c.random, 1)})
	reused, c.known = got.usage.Details.CachedTokens >= c.known, got.usage.PromptTokens
	return got, reused
}

// resume has a turn on an empty replica, which must come from that tier.
func (r *slotRig) resume(t *testing.T, g *gateway, c *talk, replica int, tier string) answer {
	t.Helper()
	r.only(t, g, replica)
	before, known := g.restores(t, tier), c.known
	got, _ := c.turn(t, g.server)
	if got.replica != r.engines[replica].addr || got.usage.Details.CachedTokens < known || g.restores(t, tier) == before {
		t.Errorf("%s answered with %+v after %q restores from %s; want %s to reuse %d tokens from there",
			got.replica, got.usage, g.restores(t, tier), tier, r.engines[replica].addr, known)
	}
	return got
}
