package whatif

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const mostBytes = 256 << 20

var required = []string{"name", "queue", "at", "duration", "members", "gpus"}

// Read takes a table of jobs, as spreadsheets save them too: with any usual separator, a byte order mark, rows
// above the header, empty rows, further columns, and the columns in any order.
func Read(file io.Reader) ([]Job, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), mostBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > mostBytes:
		return nil, fmt.Errorf("it is over %d MiB", mostBytes>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it is not text in UTF-8; save it as CSV UTF-8")
	}
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	missing := required
	for _, separator := range ",;\t|" {
		t := table{Reader: csv.NewReader(bytes.NewReader(text))}
		t.Comma, t.FieldsPerRecord, t.LazyQuotes, t.TrimLeadingSpace = separator, -1, true, separator != '\t'
		if lacks := t.findHeader(); len(lacks) == 0 {
			return t.readJobs()
		} else if len(lacks) < len(missing) {
			missing = lacks
		}
	}
	return nil, fmt.Errorf("it has no header with the columns %s", strings.Join(missing, ", "))
}

type table struct {
	*csv.Reader
	header []string
}

func (t *table) row() ([]string, error) {
	cells, err := t.Read()
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells, err
}

func lowered(cells []string) (lower []string) {
	for _, cell := range cells {
		lower = append(lower, strings.ToLower(cell))
	}
	return lower
}

// findHeader returns the columns that the best of the first rows lacks.
func (t *table) findHeader() (missing []string) {
	const mostRowsAbove = 20
	missing = required
	for range mostRowsAbove {
		cells, _ := t.row() // what cannot be read is no header
		t.header = lowered(cells)
		lacks := slices.DeleteFunc(slices.Clone(required), func(column string) bool { return slices.Contains(t.header, column) })
		if len(lacks) == 0 {
			return nil
		} else if len(lacks) < len(missing) {
			missing = lacks
		}
	}
	return missing
}

func (t *table) readJobs() (jobs []Job, _ error) {
	for i, column := range t.header {
		if slices.Contains(t.header[:i], column) && (column == "priority" || slices.Contains(required, column)) {
			return nil, fmt.Errorf("it has two columns called %s", column)
		}
	}
	lines := map[string]int{}
	for {
		cells, err := t.row()
		if errors.Is(err, io.EOF) {
			return jobs, nil
		} else if err != nil {
			return nil, err
		} else if cmp.Or(cells...) == "" || slices.Equal(lowered(cells), t.header) {
			continue
		}
		job, err := t.job(cells)
		if job.Line, _ = t.FieldPos(0); err == nil && lines[job.Name] > 0 {
			err = fmt.Errorf("the name %.100q is also on line %d", job.Name, lines[job.Name])
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", job.Line, err)
		}
		jobs, lines[job.Name] = append(jobs, job), job.Line
	}
}

func (t *table) job(cells []string) (job Job, err error) {
	if len(cells) > len(t.header) && cmp.Or(cells[len(t.header):]...) != "" {
		return job, fmt.Errorf("it has %d cells, and the header %d", len(cells), len(t.header))
	}
	cell := func(column string) string {
		if at := slices.Index(t.header, column); 0 <= at && at < len(cells) {
			return cells[at]
		}
		return ""
	}
	number := func(column string, least, most float64, whole bool) float64 {
		text := cell(column)
		if text == "" && column == "priority" {
			return 0
		}
		x, problem := t.number(text)
		if problem == nil && (x < least || x > most || whole && x != float64(int(x))) {
			problem = fmt.Errorf("must be a %snumber from %s to %.0f", map[bool]string{true: "whole "}[whole], strconv.FormatFloat(least, 'f', -1, 64), most)
		}
		if problem != nil && err == nil {
			err = fmt.Errorf("%s: %.50q %w", column, text, problem)
		}
		return x
	}
	const century = 100 * 365 * 24 * 3600
	job = Job{
		Name: cell("name"), Queue: cell("queue"), At: number("at", 0, century, false), Duration: number("duration", 0, century, false),
		Members: int(number("members", 1, 1<<16, true)), GPUs: number("gpus", 0.001, 64, false), Priority: int(number("priority", -1e9, 1e9, true)),
	}
	if job.Name == "" || job.Queue == "" {
		return job, errors.New("a job needs a name and a queue; remove rows of totals or units")
	}
	return job, err
}

var (
	plainNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	// One mark before three digits may be either kind.
	eitherMark  = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}[.,]\d{3}$`)
	commaGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$`)
	pointGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$`)
	spaceGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([ \x{a0}\x{202f}'’]\d{3})+([.,]\d+)?$`)
)

// number takes the point for the decimal mark where commas part the cells, since that is why they do. Elsewhere it
// does not guess.
func (t *table) number(text string) (float64, error) {
	switch {
	case t.Comma == ',' && plainNumber.MatchString(text):
	case t.Comma != ',' && eitherMark.MatchString(text):
		return 0, errors.New("may be thousands or a fraction; write it without a thousands separator, or with other than three decimals")
	case commaGroups.MatchString(text):
		text = strings.ReplaceAll(text, ",", "")
	case pointGroups.MatchString(text):
		text = strings.ReplaceAll(text, ".", "")
	case spaceGroups.MatchString(text):
		text = strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "", "'", "", "’", "").Replace(text)
	}
	text = strings.NewReplacer(",", ".", "−", "-").Replace(text)
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || !plainNumber.MatchString(text) {
		return 0, errors.New("is not a number; times are in seconds")
	}
	return x, nil
}
