//go:build interop

package interop

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
)

// A table's formats separate cells by tabs.
type table struct{ text strings.Builder }

func newTable(format string, args ...any) *table {
	t := &table{}
	t.row(format, args...)
	return t
}

func (t *table) row(format string, args ...any) { fmt.Fprintf(&t.text, "\n"+format, args...) }

// cells adds to the last row.
func (t *table) cells(format string, args ...any) { fmt.Fprintf(&t.text, "\t"+format, args...) }

func (t *table) print() {
	aligned := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(aligned, "%s\n\n", &t.text)
	_ = aligned.Flush()
}
