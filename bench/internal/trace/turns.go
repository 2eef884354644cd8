package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A Turn is one request of an agent, as it was timed where it was recorded. Times are in seconds.
type Turn struct {
	// At counts from the conversation's start. FirstToken counts from At, and is zero if it was not recorded.
	At, FirstToken, Duration float64
	Streamed, CallsTool      bool
}

// ReadTurns reads the coding agents' conversations. Turns without a duration never got their answer, and are left out.
func ReadTurns(path string) (conversations [][]Turn, _ error) {
	const mostTurns = 100_000
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	number, total := 0, 0
	for line, err := range lines(file) {
		var turns []Turn
		if number++; err == nil && len(line) > 0 {
			turns, err = parseTurns(line)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", path, number, err)
		} else if len(turns) > 0 {
			conversations = append(conversations, turns)
		}
		if total += len(turns); total >= mostTurns {
			break
		}
	}
	if !slices.ContainsFunc(slices.Concat(conversations...), func(t Turn) bool { return t.CallsTool }) {
		return nil, fmt.Errorf(`%s: no line has requests with an api_time and the stop "tool_use", as the coding agents' format has`, path)
	}
	return conversations, nil
}

func parseTurns(line []byte) (turns []Turn, _ error) {
	var row struct {
		Requests []struct {
			Type, Stop string
			T, TTFT    float64
			APITime    float64 `json:"api_time"`
		}
	}
	if err := json.Unmarshal(line, &row); err != nil {
		return nil, fmt.Errorf("it is not an agent's conversation in JSON: %w", err)
	}
	for _, r := range row.Requests {
		if min(r.T, r.TTFT, r.APITime) < 0 || max(r.T, r.APITime) > maxThinkTime {
			return nil, errors.New("t, ttft and api_time must be times in seconds")
		} else if r.APITime > 0 && (r.Type == "s" || r.Type == "n") {
			turns = append(turns, Turn{At: r.T, FirstToken: min(r.TTFT, r.APITime), Duration: r.APITime, Streamed: r.Type == "s", CallsTool: r.Stop == "tool_use"})
		}
	}
	slices.SortStableFunc(turns, func(a, b Turn) int { return cmp.Compare(a.At, b.At) })
	return turns, nil
}
