//go:build !linux

package socket

import (
	"errors"
	"net"
	"time"
)

// Wrap returns c with writes that fail once the peer has taken nothing for patience.
func Wrap(c *net.TCPConn, patience time.Duration) net.Conn { return portable{c, patience} }

// A Watcher exists only on Linux. Elsewhere a hang-up is noticed by reading.
type Watcher struct{}

// NewWatcher returns errors.ErrUnsupported.
func NewWatcher() (*Watcher, error) { return nil, errors.ErrUnsupported }

// Watch returns errors.ErrUnsupported.
func (*Watcher) Watch(*net.TCPConn, func()) (stop func(), err error) {
	return nil, errors.ErrUnsupported
}

// Close does nothing.
func (*Watcher) Close() {}
