//go:build interop

package interop

import "testing"

func TestOllama(t *testing.T) {
	const listedName = model + ":latest"
	python := pythonSDK(t)
	engine := startOllama(t)
	g := startGateway(t, []*server{engine})

	g.expectDetected(t, engine, "ollama", listedName)
	expectChatStreams(t, python, g, listedName)

	t.Run("the default tag may be left out, as with Ollama itself", func(t *testing.T) {
		expectParis(t, python.call(t, g, "chat", askCapital(model)))
	})
}
