// Package launch runs replicas on the gateway's own machine. It records each before starting it, so that a
// gateway which has died leaves nothing that the next one cannot find.
package launch

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/control"
	"github.com/headway-gateway/headway/internal/fleet"
)

// Fleet is where replicas are put to work.
type Fleet interface {
	Add(pool string, backend config.Backend) (fleet.Status, error)
	Remove(name string) (fleet.Status, error)
	SetDraining(name string, draining bool) (fleet.Status, error)
	StatusOf(name string) (fleet.Status, error)
}

// Options are what a Machine works with.
type Options struct {
	Settings func() *config.Config
	Fleet    Fleet
	// Runtimes has those beside plain processes, and RuntimeOf names a pool's, or nothing for those.
	Runtimes  map[string]Runtime
	RuntimeOf func(config.Pool) string
	Log       *slog.Logger
}

const plain = "process"

// A Machine has the members of all pools, since they share its devices.
type Machine struct {
	Options
	store   *store
	leaving context.Context // ends when the gateway stops
	leave   context.CancelFunc
	lives   sync.WaitGroup

	mu        sync.Mutex
	members   []*member
	leftovers []Record
}

// Open finds what an earlier gateway has left in the state folder.
func Open(stateDir string, options Options) (*Machine, error) {
	store, records, err := openStore(stateDir)
	if err != nil {
		return nil, err
	}
	m := &Machine{Options: options, store: store, leftovers: records}
	m.Runtimes = map[string]Runtime{plain: newProcesses()}
	maps.Copy(m.Runtimes, options.Runtimes)
	for _, record := range records {
		if m.Runtimes[record.Runtime] == nil {
			store.close()
			return nil, fmt.Errorf("%s is of the runtime %q, which this gateway lacks", store.recordPath(record.ID), record.Runtime)
		}
	}
	m.leaving, m.leave = context.WithCancel(context.Background())
	return m, nil
}

// TakeOver adopts those replicas if the settings still call for their like, and stops the rest. Later calls do nothing.
func (m *Machine) TakeOver() {
	settings := m.Settings()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, record := range m.leftovers {
		at := slices.IndexFunc(settings.Pools, func(p config.Pool) bool { return p.Name == record.PoolName && record.Served && record.isOf(p) })
		if at < 0 {
			m.begin(record, config.Pool{}, control.Stopping, false)
		} else if record.Parked {
			m.begin(record, settings.Pools[at], control.Parked, false)
		} else {
			m.begin(record, settings.Pools[at], control.Starting, false)
		}
	}
	m.leftovers = nil
}

// Close stops all replicas but those that are to outlive the gateway, and waits until they are gone.
func (m *Machine) Close() {
	m.mu.Lock()
	m.leave()
	m.mu.Unlock()
	m.lives.Wait()
	m.store.close()
}

// Drive returns a pool's driver.
func (m *Machine) Drive(pool config.Pool) control.Driver {
	m.TakeOver()
	return &driver{Machine: m, pool: pool}
}

func (m *Machine) runtimeOf(pool config.Pool) string { return cmp.Or(m.RuntimeOf(pool), plain) }

// holders returns who has each device. A parked member has given its own up.
func (m *Machine) holders() map[string]*member {
	holders := map[string]*member{}
	for _, b := range m.members {
		for _, device := range b.devices {
			if b.phase != control.Parked {
				holders[device] = b
			}
		}
	}
	return holders
}

// freeDevices returns those for a new member, or why there are too few. It spares parked members' if it can.
func (m *Machine) freeDevices(l config.Launch) (devices []string, lack string) {
	if len(l.Devices) == 0 {
		return nil, ""
	}
	var others []string
	holders, needed := m.holders(), max(l.GPUs, 1)
	for _, device := range l.Devices {
		if holder := holders[device]; holder == nil {
			devices = append(devices, device)
		} else if !slices.Contains(others, holder.poolName) {
			others = append(others, holder.poolName)
		}
	}
	if len(devices) < needed {
		return nil, fmt.Sprintf("a replica needs %d of its %d devices, and %d are free; the rest are in use by %s", needed, len(l.Devices), len(devices), strings.Join(others, ", "))
	}
	sleepers := func(device string) (count int) {
		for _, b := range m.members {
			if slices.Contains(b.devices, device) {
				count++
			}
		}
		return count
	}
	slices.SortStableFunc(devices, func(a, b string) int { return sleepers(a) - sleepers(b) })
	return devices[:needed], ""
}
