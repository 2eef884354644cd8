package manifests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	asYAML = "apiVersion: v1\nkind: A\nmetadata: {name: é}\nspec: {free: no}\n"
	asJSON = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"A\", \"metadata\": {\"name\": \"\\u00e9\"}, \"spec\": {\"free\": false}\n}\n"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	two := asYAML + "---\n" + asYAML
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(two)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range (texts{
		"documents": two, "UTF-16": wide, "Windows": "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"), "from Helm": "---\n# Source: none\n---\n" + two + "---\n",
		"a stream of JSON": "\ufeff" + asJSON + asJSON, "JSON as documents": asJSON + "---\n" + asJSON, "a list": `{"apiVersion": "v1", "kind": "List", "items": [` + asJSON + "," + asJSON + "]}",
	}) {
		t.Run(name, func(t *testing.T) {
			objects := read(t, write(t, t.TempDir(), "a.yaml", text))
			equal(t, len(objects), 2)
			for _, u := range objects {
				equal(t, u.Object, map[string]any{"apiVersion": "v1", "kind": "A", "metadata": texts{"name": "é"}, "spec": map[string]bool{"free": false}})
			}
		})
	}
}

func TestAPathIsAFileAFolderOrAPattern(t *testing.T) {
	dir := t.TempDir()
	first := write(t, dir, "a[1].yaml", asYAML)
	write(t, dir, "b.JSON", asJSON)
	write(t, dir, "README.md", "# Queues")
	write(t, dir, ".#a.yaml", "an editor's lock")
	equal(t, len(read(t, dir)), 2)
	equal(t, len(read(t, first)), 1)
	equal(t, len(read(t, filepath.Join(dir, "b.*"), first, dir)), 2)
}

func TestErrorsNameFileAndDocument(t *testing.T) {
	dir := t.TempDir()
	for text, want := range (texts{
		asYAML + "---\nkind: A\nkind: B\n":   `a.yaml: document 2: unmarshal errors: line 7: mapping key "kind" already defined`,
		asYAML + "---\nspec:\n\tweight: 1\n": "a.yaml: document 2: line 7:",
		"":                                   "a.yaml is empty",
		"capacity: {}":                       "a.yaml: document 1: it is not a Kubernetes object",
		"{apiVersion: v1, kind: List, items: [{a: b}]}": "a.yaml: document 1: item 1: it is not a Kubernetes object",
		asJSON + asJSON[:20]:                            "a.yaml: document 2: unexpected EOF",
		strings.Repeat("#", mostBytes+1):                "a.yaml takes the manifests over 32 MiB",
	}) {
		if _, err := ReadFiles([]string{write(t, dir, "a.yaml", text)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for path, want := range (texts{filepath.Join(dir, "*.yml"): "there is no file or folder", t.TempDir(): "has no .yaml", os.DevNull: "is not a regular file"}) {
		if _, err := ReadFiles([]string{path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
