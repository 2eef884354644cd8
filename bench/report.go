package bench

import (
	"encoding/json"
	"fmt"
	"io"
)

func printReport(out io.Writer, report fmt.Stringer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(report)
	}
	_, err := io.WriteString(out, report.String())
	return err
}

type progressLine struct{ out io.Writer }

func (p *progressLine) show(text string) {
	if p.out != nil {
		_, _ = io.WriteString(p.out, "\r\x1b[K"+text)
	}
}
