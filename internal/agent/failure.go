//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"syscall"
)

// A kind of failure has a status on plain routes, and a code in Connect's protocol. The SDKs pick their error by these.
type kind struct {
	status int
	code   string
}

var (
	invalid         = kind{http.StatusBadRequest, "invalid_argument"}
	unfit           = kind{http.StatusBadRequest, "failed_precondition"}
	unauthenticated = kind{http.StatusUnauthorized, "unauthenticated"}
	denied          = kind{http.StatusForbidden, "permission_denied"}
	notFound        = kind{http.StatusNotFound, "not_found"}
	alreadyExists   = kind{http.StatusConflict, "already_exists"}
	exhausted       = kind{http.StatusTooManyRequests, "resource_exhausted"}
	broken          = kind{http.StatusInternalServerError, "internal"}
	unimplemented   = kind{http.StatusNotImplemented, "unimplemented"}
	unavailable     = kind{http.StatusServiceUnavailable, "unavailable"}
	late            = kind{http.StatusGatewayTimeout, "deadline_exceeded"}
	diskFull        = kind{http.StatusInsufficientStorage, "resource_exhausted"}
)

type failure struct {
	kind
	message string
}

func (f failure) Error() string { return f.message }

func (k kind) errorf(format string, args ...any) error {
	return failure{k, fmt.Sprintf(format, args...)}
}

func classify(err error) failure {
	if known, ok := errors.AsType[failure](err); ok {
		return failure{known.kind, err.Error()}
	}
	k := broken
	switch {
	case isAny(err, syscall.ENOSPC, syscall.EDQUOT):
		return failure{diskFull, "the sandbox's disk is full: " + err.Error()}
	case isAny(err, fs.ErrNotExist):
		k = notFound
	case isAny(err, fs.ErrExist):
		k = alreadyExists
	case isAny(err, fs.ErrPermission, syscall.EROFS):
		k = denied
	case isAny(err, syscall.EISDIR, syscall.ENOTDIR, syscall.EINVAL, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EXDEV):
		k = invalid
	case isAny(err, context.DeadlineExceeded):
		k = late
	}
	return failure{k, err.Error()}
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
