# The gateway for agent.py. It needs root, runsc in PATH, sandbox-agent beside the gateway, and /usr/bin/python3.
listen: 127.0.0.1:8080

pools:
  - name: chat
    backends: [http://127.0.0.1:8001] # a model that can call tools, such as llama-server --jinja

tenants:
  - {name: agent, keys: ["${AGENT_KEY}"], limits: {sandboxes: 10}}

sandboxes:
  listen: 127.0.0.1:8090
  templates:
    - name: python
      warm: 0 # none stands by until a request offers the tool
      tools: [run_python]
      preload: [math] # so Python is up before the claim
