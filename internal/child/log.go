package child

import (
	"io"
	"os"
)

const mostLogBytes = 32 << 20

// OpenLog opens a file for a child to write to by itself, so that it does not depend on the gateway.
func OpenLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
}

// TrimLog moves a long log's text to PATH.1, and leaves the file in place.
func TrimLog(path string) {
	if info, err := os.Stat(path); err == nil && info.Size() > mostLogBytes {
		_, _ = os.WriteFile(path+".1", Tail(path, mostLogBytes), 0o600), os.Truncate(path, 0)
	}
}

// Tail returns at most the last size bytes of a file, or none if it cannot be read.
func Tail(path string, size int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-size, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(io.LimitReader(file, size))
	return text
}
