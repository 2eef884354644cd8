package sandboxes

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/headway-gateway/headway/internal/agent/link"
)

// handOver gives the agent what is the owner's alone. That is done again after a pause, which only some agents outlive.
func (s *Sandbox) handOver(ctx context.Context, again bool) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	defer s.manager.takeTurn()()
	conn, err := s.box.Dial(ctx)
	if err != nil {
		return fmt.Errorf("the sandbox's agent does not answer: %w", err)
	}
	// To close it now would wake the sandbox a second time, which costs as much as the claim.
	context.AfterFunc(s.awake, func() { _ = conn.Close() })
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	claim := link.Claim{Token: s.Record().Token, Env: s.env, Seed: make([]byte, 32)}
	_, _ = rand.Read(claim.Seed) // it never fails
	status, said, err := post(conn, claim)
	if err != nil {
		return fmt.Errorf("the sandbox's agent does not answer: %.200q", err.Error()) // it may hold what the agent sent
	} else if status != http.StatusNoContent && (!again || status != http.StatusConflict) {
		return fmt.Errorf("the sandbox's agent refuses the claim with %d: %.200q", status, said)
	}
	return nil
}

// takeTurn wakes a burst's sandboxes in order, since the kernel's order leaves some waiting three times as long as most.
// A turn is soon over by itself, so that a silent agent holds nobody up.
func (m *Manager) takeTurn() (end func()) {
	m.turns <- struct{}{}
	over := sync.OnceFunc(func() { <-m.turns })
	limit := time.AfterFunc(25*time.Millisecond, over)
	return func() {
		limit.Stop()
		over()
	}
}

func post(conn net.Conn, claim link.Claim) (status int, said []byte, _ error) {
	const longestAnswer = 16 << 10
	body, _ := json.Marshal(claim)
	request, _ := http.NewRequest(http.MethodPost, "http://sandbox"+link.ClaimPath, bytes.NewReader(body))
	if err := request.Write(conn); err != nil {
		return 0, nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, longestAnswer)), request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	said, err = io.ReadAll(response.Body)
	return response.StatusCode, said, err
}
