package proxy

func (a *attempt) joinPrompt() {}

func (x *exchange) prefetchOffloaded() {}
