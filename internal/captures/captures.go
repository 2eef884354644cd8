// Package captures gives tests the recorded replies of real engines, from testdata/captures.
package captures

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Read returns the status and body of a capture, such as "vllm/chat". The test must run in a
// package directly under internal.
func Read(t testing.TB, name string) (status int, body []byte) {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join("..", "..", "testdata", "captures", name+".http"))
	if err != nil {
		t.Fatal(err)
	}
	head, body, _ := bytes.Cut(raw, []byte("\r\n\r\n"))
	if status, err = strconv.Atoi(strings.Fields(string(head))[1]); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return status, body
}
