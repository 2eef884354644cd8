package proxy

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/headway-gateway/headway/internal/openai"
)

// An interrupt is the dispatcher's call to leave a replica. It cancels the current attempt, even if it is
// raised before that has started. An answer that flows is not cancelled: it looks between its events.
type interrupt struct {
	cause  atomic.Pointer[openai.Error]
	mu     sync.Mutex
	cancel context.CancelCauseFunc
}

func (i *interrupt) reset() {
	i.notify(nil)
	i.cause.Store(nil)
}

func (i *interrupt) notify(cancel context.CancelCauseFunc) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.cancel = cancel; cancel != nil && i.cause.Load() != nil {
		cancel(i.cause.Load())
	}
}

func (i *interrupt) raise(cause *openai.Error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.cause.Store(cause); i.cancel != nil {
		i.cancel(cause)
	}
}
