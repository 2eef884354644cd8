package slots

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/headway-gateway/headway/internal/engine"
)

const (
	mostSlots = 1024
	// identifyLimit allows for reading large weights from a slow disk.
	identifyLimit = 30 * time.Minute
	// callLimit allows for the engine to end a long batch first.
	callLimit = 2 * time.Minute
)

// A profile is what one run of an engine has loaded.
type profile struct {
	kind
	props    engine.Props
	adapters []engine.Adapter
	// emptiesIdle is set if a request empties all slots that are idle, as under llama.cpp's defaults.
	emptiesIdle bool
}

var errChanged = errors.New("its engine has been restarted or changed")

func (r *replica) identify(ctx context.Context) (p profile, err error) {
	ctx, cancel := context.WithTimeout(ctx, identifyLimit)
	defer cancel()
	calls, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if p.props, err = r.engine.Props(calls); err != nil {
		return p, err
	} else if p.props.Slots < 1 || p.props.Slots > mostSlots {
		return p, errors.New("/props shows no slots; a llama.cpp that routes to several models is not supported")
	} else if p.adapters, err = r.engine.Adapters(calls); err != nil {
		return p, err
	} else if p.Model, err = r.digest(ctx, &p); err != nil {
		return p, err
	} else if err := r.examineCache(ctx, &p); err != nil {
		return p, err
	}
	return p, r.confirm(ctx, &p)
}

// confirm shows that the engine is still as it was. A restart can fall between two health probes.
func (r *replica) confirm(ctx context.Context, p *profile) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	adapters, model := p.adapters, p.Model
	props, err := r.engine.Props(ctx)
	if err == nil && len(adapters) > 0 { // their scales can be set while it runs
		adapters, err = r.engine.Adapters(ctx)
	}
	if err == nil && props.Marker == "" { // nothing else would show a restart
		model, err = r.digest(ctx, p)
	}
	if err == nil && (props != p.props || !slices.Equal(adapters, p.adapters) || model != p.Model) {
		return errChanged
	}
	return err
}

func (r *replica) digest(ctx context.Context, p *profile) (string, error) {
	whole, err := r.digestFile(ctx, p.props.ModelPath)
	for _, adapter := range p.adapters {
		if err == nil && adapter.Scale != 0 {
			var part string
			part, err = r.digestFile(ctx, adapter.Path)
			whole = fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, whole, part, adapter.Scale)))
		}
	}
	return whole, err
}

func (r *replica) digestFile(ctx context.Context, path string) (string, error) {
	if !filepath.IsAbs(path) && !r.launched {
		return "", fmt.Errorf("start it with an absolute path for %q, so that the file can be found and digested", path)
	}
	sum, err := r.host.Digest(ctx, path)
	if err != nil {
		return "", fmt.Errorf("cannot digest %q: %w", path, err)
	}
	return sum, nil
}

// examineCache has the engine save a slot. That shows the cache's type, and that the folder is indeed the engine's.
func (r *replica) examineCache(ctx context.Context, p *profile) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	l, empty, err := r.sample(ctx, 0)
	if err == nil && empty {
		if err = r.engine.TouchSlot(ctx, 0); err == nil {
			l, empty, err = r.sample(ctx, 0)
		}
	}
	if err != nil {
		return err
	} else if empty {
		return errors.New("it saved nothing of a slot that had just been used")
	}
	if p.Cache = l.String(); l.streams == 1 && p.props.Slots > 1 {
		if err = r.engine.TouchSlot(ctx, 1); err == nil {
			_, p.emptiesIdle, err = r.sample(ctx, 0)
		}
	}
	return err
}

func (r *replica) sample(ctx context.Context, slot int) (_ layout, empty bool, _ error) {
	name := newPassingName()
	defer r.removeLater(name)
	saved, err := r.engine.SaveSlot(ctx, slot, name)
	switch {
	case engine.NoSuchRoute(err):
		return layout{}, false, fmt.Errorf("it needs --slot-save-path, and a model without a projector: %w", err)
	case err != nil:
		return layout{}, false, err
	case saved.Bytes == 0:
		return layout{}, false, errUnwritten
	case saved.Tokens == 0:
		return layout{}, true, nil
	}
	from, err := r.host.Open(ctx, name)
	if err != nil {
		return layout{}, false, fmt.Errorf("cannot read what it saved; the folder must be its --slot-save-path: %w", err)
	}
	defer func() { _ = from.Close() }()
	l, err := readLayout(from)
	return l, false, err
}

var errUnwritten = errors.New("it could not write to its --slot-save-path")

func (r *replica) removeLater(name string) {
	r.keeper.errand(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second) // or else the host's sweep finds it
		defer cancel()
		return r.host.Remove(ctx, name)
	})
}
