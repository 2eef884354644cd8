package slots

import (
	"cmp"
	"errors"
	"io"
)

// A sourceError is no fault of what was being written to.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

func isFromSource(err error) bool { return errors.As(err, new(sourceError)) }

// pour has take store what contents writes, and tells which of the two has failed.
func pour(contents func(io.Writer) error, take func(write func(io.Writer) error) error) error {
	var fromSource error
	err := take(func(to io.Writer) error {
		sink := &watchedWriter{Writer: to}
		err := contents(sink)
		if sink.err == nil {
			fromSource = err
		}
		return err
	})
	if fromSource != nil {
		return sourceError{fromSource}
	}
	return err
}

// A watchedWriter tells its own failures from those of what is copied to it.
type watchedWriter struct {
	io.Writer
	err error
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.err = cmp.Or(w.err, err)
	return n, err
}
