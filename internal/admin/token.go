package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	tokenFile = "admin-token"
	// tokenPrefix is the version of the file's format: one line, which is the token.
	tokenPrefix = "hw1_"
)

// ReadToken returns the admin token that a gateway has made in stateDir.
func ReadToken(stateDir string) (string, error) {
	path := filepath.Join(stateDir, tokenFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if !strings.HasPrefix(token, tokenPrefix) || len(token) < len(tokenPrefix)+16 {
		return "", fmt.Errorf("%s is damaged, or from a newer version; delete it to have a new token made", path)
	}
	return token, nil
}

// EnsureToken returns the token in stateDir, making one if there is none.
func EnsureToken(stateDir string) (string, error) {
	if token, err := ReadToken(stateDir); !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return "", err
	}
	// Linking a finished file into place means that two gateways starting at once agree, and neither reads half.
	draft, err := os.CreateTemp(stateDir, tokenFile+".*") // mode 0600
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.WriteString(tokenPrefix + rand.Text() + "\n")
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", err
	}
	if err := os.Link(draft.Name(), filepath.Join(stateDir, tokenFile)); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return ReadToken(stateDir)
}
