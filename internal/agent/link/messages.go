// Package link is what a gateway and the agent in a sandbox share: their messages, and the connections that they make
// over the agent's standard input and output. The agent serves HTTP/1.1 on those that the gateway opens.
package link

// The agent's routes for the gateway alone. All others are E2B's, for the sandbox's owner.
const (
	// ReadyPath answers a GET with 204 once the template has been set up, which it waits for, or with 500 and the cause.
	ReadyPath = "/headway/ready"
	// ClaimPath takes one POST of a Claim in an agent's life, and answers 204, and 409 to any more.
	ClaimPath = "/headway/claim"
)

// Port is where the agent listens in a pod, in place of its standard input and output.
const Port = 49983

// A Setup is the agent's part of a template. It comes as JSON, in the flag --setup.
type Setup struct {
	Env     map[string]string `json:"env,omitempty"`
	Start   string            `json:"start,omitempty"`
	Ready   string            `json:"ready,omitempty"`
	Preload []string          `json:"preload,omitempty"`
	// Processes bounds those that it starts, together. Output bounds the bytes that each command or run of code prints.
	Processes int `json:"processes"`
	Output    int `json:"output"`
	// Proxy has it listen on loopback as the sandbox's HTTP proxy, and pass each connection to the gateway as it is.
	Proxy bool `json:"proxy,omitempty"`
}

// A Claim is what no snapshot and no warm sandbox may hold.
type Claim struct {
	// Token must be in the header X-Access-Token of each later call.
	Token string            `json:"token"`
	Env   map[string]string `json:"env,omitempty"`
	// Seed is 32 fresh bytes, for the random number generators that already run.
	Seed []byte `json:"seed"`
}
