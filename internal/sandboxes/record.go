package sandboxes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/headway-gateway/headway/config"
	"github.com/headway-gateway/headway/internal/storage"
)

const recordVersion = 1

// A Record is all that is known of a claimed sandbox. It is stored, and holds what lets its owner in.
type Record struct {
	Version int `json:"version"`
	// ID and Token are secrets of the owner's. Box is for logs.
	ID     string `json:"id"`
	Token  string `json:"token"`
	Box    string `json:"box"`
	Tenant string `json:"tenant"`
	// Template is as it was at the claim, under the names of its Go fields.
	Template config.SandboxTemplate `json:"template"`
	Metadata map[string]string      `json:"metadata,omitempty"`
	// AutoPause has it paused at its end, and not destroyed. AutoResume lets any call resume it.
	AutoPause  bool `json:"autoPause,omitempty"`
	AutoResume bool `json:"autoResume,omitempty"`
	Paused     bool `json:"paused,omitempty"`
	// Started is its claim or its last resume. Ends is its timeout, or when it is given up if it is paused.
	Claimed time.Time `json:"claimed"`
	Started time.Time `json:"started"`
	Ends    time.Time `json:"ends"`
}

// records is the folder that holds them.
type records string

func (f records) path(r Record) string { return filepath.Join(string(f), r.Box+".json") }

// write waits for the disk only if durable: a sandbox that runs would not outlast the machine either.
func (f records) write(r Record, durable bool) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	} else if durable {
		return storage.WriteFile(f.path(r), func(to io.Writer) error {
			_, err := to.Write(text)
			return err
		})
	}
	draft := f.path(r) + ".draft"
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return os.Rename(draft, f.path(r))
}

func (f records) remove(r Record) error {
	if err := os.Remove(f.path(r)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// readAll removes what a crash has left half written.
func (f records) readAll(log *slog.Logger) (all []Record, _ error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(f))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(string(f), entry.Name())
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var r Record
		switch err := json.Unmarshal(text, &r); {
		case r.Version > recordVersion:
			return nil, fmt.Errorf("%s has version %d, and this gateway reads up to %d; use a newer gateway", path, r.Version, recordVersion)
		case err == nil && r.ID != "" && r.Token != "" && f.path(r) == path:
			all = append(all, r)
		default:
			log.Warn("removing a sandbox's record that was not written whole", "file", path)
			_ = os.Remove(path) // else it is passed over again
		}
	}
	return all, nil
}
