package snapshot

import (
	"fmt"
	"testing"

	"github.com/headway-gateway/headway/internal/digest"
)

// BenchmarkConfirm is what a restore pays for 10,000 files.
func BenchmarkConfirm(b *testing.B) {
	dir := b.TempDir()
	for i := range 10_000 {
		write(b, fmt.Sprintf("%s/%d/%d.py", dir, i/10, i), "")
	}
	measured, err := digest.NewCache(b.TempDir()).Measure(b.Context(), dir)
	must(b, err)
	for b.Loop() {
		must(b, reading{trees: []digest.Tree{measured}}.confirm(b.Context()))
	}
}
