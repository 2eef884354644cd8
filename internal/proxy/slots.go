package proxy

import (
	"github.com/headway-gateway/headway/internal/openai"
	"github.com/headway-gateway/headway/router"
)

type slotting struct{}

func (x *exchange) findSaved() {}

func (x *exchange) prefetchSaved() {}

func (a *attempt) takeSlot() {}

func (a *attempt) slotEdits(*openai.Edits) {}

func (x *exchange) leaveSlot(router.Usage, bool) {}
