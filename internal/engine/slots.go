package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// Props is what llama.cpp says of its process.
type Props struct {
	Slots     int    `json:"total_slots"`
	ModelPath string `json:"model_path"`
	Build     string `json:"build_info"`
	// Marker is drawn anew at each start. Older builds have none.
	Marker string `json:"media_marker"`
}

// An Adapter is a LoRA file that llama.cpp applies to requests that name none.
type Adapter struct {
	Path  string  `json:"path"`
	Scale float64 `json:"scale"`
}

// A Slot is one of llama.cpp's. Written counts the tokens of its latest answer.
type Slot struct {
	Busy    bool
	Written int
}

// A SlotFile is what llama.cpp reports of a save.
type SlotFile struct {
	Tokens int   `json:"n_saved"`
	Bytes  int64 `json:"n_written"`
}

// Props is for llama.cpp, as is the rest of this file. Of them, it alone does not wait for the engine's batch to end.
func (c *Client) Props(ctx context.Context) (props Props, _ error) {
	err := c.getJSON(ctx, "/props", &props)
	return props, err
}

// Adapters lists those that are loaded.
func (c *Client) Adapters(ctx context.Context) (adapters []Adapter, _ error) {
	err := c.getJSON(ctx, "/lora-adapters", &adapters)
	return adapters, err
}

// Slots lists them by id.
func (c *Client) Slots(ctx context.Context) (map[int]Slot, error) {
	var listed []struct {
		ID   int             `json:"id"`
		Busy bool            `json:"is_processing"`
		Next json.RawMessage `json:"next_token"`
	}
	if err := c.getJSON(ctx, "/slots", &listed); err != nil {
		return nil, err
	}
	slots := map[int]Slot{}
	for _, slot := range listed {
		var next struct {
			Written int `json:"n_decoded"`
		}
		_ = json.Unmarshal(bytes.Trim(slot.Next, "[]"), &next) // newer builds wrap it in a list, and an unused slot has none
		slots[slot.ID] = Slot{slot.Busy, next.Written}
	}
	return slots, nil
}

// SaveSlot has a slot written to that name in the engine's --slot-save-path, once it is idle.
func (c *Client) SaveSlot(ctx context.Context, slot int, name string) (file SlotFile, _ error) {
	body, err := c.post(ctx, fmt.Sprintf("/slots/%d?action=save", slot), map[string]any{"filename": name})
	if err == nil {
		err = json.Unmarshal(body, &file)
	}
	return file, err
}

// RestoreSlot undoes SaveSlot, and returns the time that the engine spent on that alone. If it fails, the slot is empty.
func (c *Client) RestoreSlot(ctx context.Context, slot int, name string) (time.Duration, error) {
	var reply struct {
		Timings struct {
			Milliseconds float64 `json:"restore_ms"`
		}
	}
	body, err := c.post(ctx, fmt.Sprintf("/slots/%d?action=restore", slot), map[string]any{"filename": name})
	_ = json.Unmarshal(body, &reply) // the restore stands without its timing
	return time.Duration(min(max(reply.Timings.Milliseconds, 0), 1e6) * float64(time.Millisecond)), err
}

// TouchSlot replaces what a slot holds with a token or two.
func (c *Client) TouchSlot(ctx context.Context, slot int) error {
	_, err := c.post(ctx, "/v1/completions", map[string]any{"prompt": "Hi", "max_tokens": 1, "id_slot": slot})
	return err
}
