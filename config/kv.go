package config

import (
	"cmp"
	"net"
	"strings"
)

// KV says how to reach a replica's KV cache. In its texts, {host} and {port} are the replica's own.
type KV struct {
	// Events and Replay are the ZeroMQ addresses of the engine's KV events.
	Events string `yaml:"events"`
	Replay string `yaml:"replay"`
	// LMCache is the URL of LMCache's controller, and LMCacheInstance the replica's name there.
	LMCache         string `yaml:"lmcache"`
	LMCacheInstance string `yaml:"lmcacheInstance"`
	// Slots is llama.cpp's --slot-save-path as the gateway sees it. Node is the URL of the role node on its host instead.
	Slots string `yaml:"slots"`
	Node  string `yaml:"node"`
	// PeerPort is that of vLLM's p2p tier, and BootstrapPort that of an SGLang prefiller.
	PeerPort      int `yaml:"peerPort"`
	BootstrapPort int `yaml:"bootstrapPort"`
}

// For returns a pool's settings as they hold for the replica at that address, which may have some of its own.
func (k KV) For(hostPort string, own KV) KV {
	host, port, _ := net.SplitHostPort(hostPort)
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	fill := strings.NewReplacer("{host}", host, "{port}", port).Replace
	return KV{
		Events: fill(cmp.Or(own.Events, k.Events)), Replay: fill(cmp.Or(own.Replay, k.Replay)),
		LMCache: fill(cmp.Or(own.LMCache, k.LMCache)), LMCacheInstance: fill(cmp.Or(own.LMCacheInstance, k.LMCacheInstance)),
		Slots: fill(cmp.Or(own.Slots, k.Slots)), Node: fill(cmp.Or(own.Node, k.Node)),
		PeerPort: cmp.Or(own.PeerPort, k.PeerPort), BootstrapPort: cmp.Or(own.BootstrapPort, k.BootstrapPort),
	}
}

func (c *Config) checkKV(*checker) {}
