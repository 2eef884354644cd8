//go:build linux

package agent

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// A table is a bounded map that is safe for concurrent use.
type table[K cmp.Ordered, V comparable] struct {
	what string
	most int

	mu   sync.Mutex
	rows map[K]V
}

func (t *table[K, V]) init(what string, most int) {
	t.what, t.most, t.rows = what, most, map[K]V{}
}

func (t *table[K, V]) add(key K, value V) error {
	return t.create(func() (K, V, error) { return key, value, nil })
}

// create calls build only if there is room for what it returns.
func (t *table[K, V]) create(build func() (K, V, error)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.rows) >= t.most {
		return exhausted.errorf("the sandbox already has %d %s, which is the most", t.most, t.what)
	}
	key, value, err := build()
	if err == nil {
		t.rows[key] = value
	}
	return err
}

func (t *table[K, V]) get(key K) (V, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.rows[key]
	if !ok {
		return value, notFound.errorf("%v is not among the sandbox's %s", key, t.what)
	}
	return value, nil
}

// remove leaves a later holder of the key alone, since process ids come round again.
func (t *table[K, V]) remove(key K, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows[key] == value {
		delete(t.rows, key)
	}
}

func (t *table[K, V]) sorted() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	values := make([]V, 0, len(t.rows))
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		values = append(values, t.rows[key])
	}
	return values
}
