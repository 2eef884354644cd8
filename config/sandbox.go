package config

// Sandbox runs a pool's replicas under gVisor, which lets them be restored from a snapshot.
type Sandbox struct{}

// Snapshots says where they are kept.
type Snapshots struct{}

func (Sandbox) check(*checker, string) {}

func (c *Config) checkSnapshots(*checker) {}
