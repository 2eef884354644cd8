package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/headway-gateway/headway/internal/openai"
)

const (
	// largeBody is the size above which a body cannot use the budget's last quarter, so that a few
	// huge uploads do not lock everyone else out.
	largeBody = 1 << 20
	// paceBytes is what a sender must deliver within each read timeout.
	paceBytes = 64 << 10

	maxDecoders   = 8
	maxZstdWindow = 32 << 20
)

// A budget bounds some memory of all requests together.
type budget struct{ limit, used atomic.Int64 }

// A hold is one request's part of the budget.
type hold struct {
	budget *budget
	bytes  int
	short  bool // it got less than it asked for in advance
}

// resize reports whether the hold could be brought to that size. Shrinking always works.
func (h *hold) resize(size int) bool {
	limit, growth := h.budget.limit.Load(), int64(size-h.bytes)
	if size > largeBody {
		limit -= limit / 4
	}
	if used := h.budget.used.Add(growth); growth > 0 && used > limit {
		h.budget.used.Add(-growth)
		return false
	}
	h.bytes = size
	return true
}

func (h *hold) release() {
	if h.short = false; h.bytes > 0 {
		h.resize(0)
	}
}

// A pace tells when a sender has earned a new deadline.
type pace struct{ bytes int }

func (p *pace) due(n int) bool {
	if p.bytes += n; p.bytes < paceBytes {
		return false
	}
	p.bytes = 0
	return true
}

// readAll reads a body under the size cap, paying for memory before taking it. The expected size may be wrong.
func (s *Server) readAll(from io.Reader, expected int, h *hold) ([]byte, error) {
	limit, base := int(s.Settings().Limits.Body), h.bytes
	var body []byte
	for {
		if len(body) == cap(body) {
			size := min(max(2*len(body), expected+1, 4<<10), limit+1)
			if !h.resize(base + size) {
				return nil, s.errBodyMemory()
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := from.Read(body[len(body):cap(body)])
		switch body = body[:len(body)+n]; {
		case len(body) > limit:
			return nil, s.errBodyTooLarge()
		case errors.Is(err, io.EOF):
			return body, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, s.errSlowSender()
		case err != nil:
			return nil, err
		}
	}
}

// decompress undoes a Content-Encoding, since engines do not.
func (s *Server) decompress(ctx context.Context, body []byte, encoding string, h *hold) ([]byte, *openai.Error) {
	select {
	case s.decoders <- struct{}{}:
		defer func() { <-s.decoders }()
	case <-ctx.Done():
		return nil, causeOf(ctx)
	}

	var plain io.Reader
	var err error
	switch strings.ToLower(encoding) {
	case "identity":
		return body, nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(bytes.NewReader(body))
	case "zstd":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)); err == nil {
			defer decoder.Close()
		}
		plain = decoder
	default:
		return nil, openai.Errorf(http.StatusUnsupportedMediaType, "unsupported_encoding", "The Content-Encoding %.50q is not supported. Use gzip or zstd.", encoding)
	}
	if err == nil {
		body, err = s.readAll(plain, 4*len(body), h)
	}
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		return nil, refusal
	} else if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, s.errBodyTooLarge()
	} else if err != nil {
		return nil, openai.Errorf(http.StatusBadRequest, "invalid_body", "The body is not valid %s: %v.", encoding, err)
	}
	return body, nil
}
