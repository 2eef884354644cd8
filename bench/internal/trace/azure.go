package trace

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// azureRows reads Azure's table. It says nothing of content, so no two prompts share a prefix.
type azureRows struct {
	separator            rune
	when, prompt, output int // columns

	start  time.Time
	rows   []Request
	blocks int
}

// newAzureRows returns nil unless the line is the table's header.
func newAzureRows(line []byte) *azureRows {
	for _, separator := range ",;\t|" {
		p := &azureRows{separator: separator}
		cells := p.cells(line)
		column := func(name string) int {
			return slices.IndexFunc(cells, func(cell string) bool {
				return strings.EqualFold(strings.NewReplacer(" ", "", "_", "", "-", "").Replace(cell), name)
			})
		}
		if p.when, p.prompt, p.output = column("timestamp"), column("ContextTokens"), column("GeneratedTokens"); min(p.when, p.prompt, p.output) >= 0 {
			return p
		}
	}
	return nil
}

func (p *azureRows) cells(line []byte) []string {
	reader := csv.NewReader(bytes.NewReader(line))
	reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = p.separator, true, p.separator != '\t'
	cells, _ := reader.Read() // what cannot be read has too few cells
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

func (p *azureRows) add(line []byte) error {
	cells := p.cells(line)
	if needed := max(p.when, p.prompt, p.output) + 1; len(cells) < needed {
		return fmt.Errorf("it has %d of the header's %d columns", len(cells), needed)
	}
	when, err := parseTime(cells[p.when])
	if err != nil {
		return err
	}
	var lengths [2]int
	for i, column := range []int{p.prompt, p.output} {
		// Three digits after a point may be thousands, even if they are zeros.
		n, err := strconv.ParseFloat(cells[column], 64)
		if lengths[i] = int(n); err != nil || float64(lengths[i]) != n || strings.HasSuffix(cells[column], ".000") {
			return fmt.Errorf("%.50q is not a whole number of tokens, written without separators", cells[column])
		}
	}
	if err := checkLengths(lengths[0], lengths[1]); err != nil {
		return err
	}
	if p.rows == nil {
		p.start = when
	}
	r := Request{At: when.Sub(p.start).Seconds(), Prompt: max(lengths[0], 1), Output: max(lengths[1], 1), Streamed: true}
	r.Blocks = extend(nil, r.Prompt, uint64(len(p.rows)))
	p.rows, p.blocks = append(p.rows, r), p.blocks+len(r.Blocks)
	return nil
}

// parseTime takes only dates that start with the year, since any other order is a guess.
func parseTime(text string) (time.Time, error) {
	normal := strings.NewReplacer("T", " ", "/", "-", " +", "+", " UTC", "").Replace(text)
	for _, layout := range []string{time.DateTime, time.DateTime + "Z07:00", time.DateTime + "Z0700"} {
		if t, err := time.Parse(layout, normal); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.50q is not a time such as 2023-11-16 18:15:46.68", text)
}

func (p *azureRows) size() (requests, blocks int) { return len(p.rows), p.blocks }

func (p *azureRows) workload(name string) Workload { return timestamped(name, p.rows, false) }
