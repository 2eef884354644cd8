//go:build long

package gateway_test

import (
	"strings"
	"testing"
	"time"
)

func TestOneTokenASecondFor130SecondsCompletesByDefault(t *testing.T) {
	g := over(newMock(t, func(c call) {
		for range 130 {
			c.events(tokenEvent("x"))
			c.work(time.Second)
		}
		c.events(finishEvent, doneEvent)
	})).start(t)
	done, _ := g.background(streamed(chat("hi")))
	if r := <-done; r.err != nil || r.body != strings.Repeat(tokenEvent("x"), 130)+finishEvent+doneEvent {
		t.Errorf("got %d bytes (%v)", len(r.body), r.err)
	}
}
