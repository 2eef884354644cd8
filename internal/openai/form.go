package openai

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"unicode/utf8"
)

const (
	maxFormParts       = 256
	maxFormHeaderBytes = 8 << 10
)

// ScanForm reads a multipart body, such as an audio upload. It walks the parts itself because
// mime/multipart copies them and hides their offsets, which a model alias needs.
func (r *Request) ScanForm(body []byte, contentType string) error {
	r.Reset()
	r.body, r.form = body, true
	_, params, err := mime.ParseMediaType(contentType)
	if err != nil || params["boundary"] == "" {
		return errors.New("its Content-Type names no boundary")
	}
	delimiter := []byte("\r\n--" + params["boundary"])
	at := bytes.Index(body, delimiter[2:])
	if at < 0 {
		return errors.New("its boundary never appears")
	}
	at += len(delimiter) - 2
	for range maxFormParts {
		if bytes.HasPrefix(body[at:], []byte("--")) {
			return nil
		}
		size := bytes.Index(body[at:], delimiter)
		if size < 0 {
			return errors.New("it ends in the middle of a part")
		}
		header, value, _ := bytes.Cut(body[at:at+size], []byte("\r\n\r\n"))
		if len(header) > maxFormHeaderBytes {
			return fmt.Errorf("a part's headers are over %d bytes", maxFormHeaderBytes)
		}
		switch formName(header) {
		case "model":
			if r.modelAt.end > 0 || len(value) > maxNameBytes || !utf8.Valid(value) {
				return fmt.Errorf(`the field "model" must appear once, as valid text of at most %d bytes`, maxNameBytes)
			}
			r.Model, r.modelAt = string(value), span{at + size - len(value), at + size}
		case "stream":
			r.Stream = bytes.EqualFold(value, jsonTrue)
		}
		at += size + len(delimiter)
	}
	return fmt.Errorf("it has over %d parts", maxFormParts)
}

func formName(header []byte) string {
	for line := range bytes.Lines(header) {
		if name, value, _ := bytes.Cut(line, []byte(":")); bytes.EqualFold(name, []byte("Content-Disposition")) {
			_, params, _ := mime.ParseMediaType(string(bytes.TrimSpace(value)))
			return params["name"]
		}
	}
	return ""
}
