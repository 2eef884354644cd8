package gateway

import (
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/headway-gateway/headway/internal/telemetry"
)

// openLogs sets up g.log, and returns a recorder that writes the access log and the trace, if they are on.
func (g *Gateway) openLogs(options Options) (*telemetry.Recorder, error) {
	settings := g.config.Log
	var level slog.Level
	if err := level.UnmarshalText([]byte(settings.Level)); err != nil {
		return nil, err
	}
	if out := g.spool(options.Log); settings.Format == "json" {
		g.log = slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
	} else {
		g.log = slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
	}

	var access *slog.Logger
	if settings.Access != "" {
		out, err := g.openOutput(settings.Access, options.Stdout)
		if err != nil {
			return nil, fmt.Errorf("cannot write the access log: %w", err)
		}
		access = slog.New(slog.NewJSONHandler(out, nil))
	}
	var tracer *telemetry.Tracer
	if settings.Trace != "" {
		out, err := g.openOutput(settings.Trace, options.Stdout)
		if err != nil {
			return nil, fmt.Errorf("cannot write the trace: %w", err)
		}
		tracer = telemetry.NewTracer(out)
	}
	return telemetry.NewRecorder(access, tracer), nil
}

func (g *Gateway) openOutput(path string, stdout io.Writer) (io.Writer, error) {
	if path == "-" {
		return g.spool(stdout), nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return nil, err
	}
	g.onClose(func() { _ = file.Close() })
	return g.spool(file), nil
}

func (g *Gateway) spool(out io.Writer) io.Writer {
	s := telemetry.NewSpool(out)
	g.spools = append(g.spools, s)
	g.onClose(s.Close)
	return s
}
