# gateway serve --config examples/headway.yaml
listen: 127.0.0.1:8080
admin: 127.0.0.1:9090

pools:
  - name: chat
    backends:
      - http://127.0.0.1:8001
      - http://127.0.0.1:8002
      # - {url: "https://gpu3.example:8000", key: "${GPU3_KEY}", caFile: ca.pem}

# aliases:
#   gpt-4o-mini: meta-llama/Llama-3.1-8B-Instruct

# tenants:
#   - {name: search, keys: ["${SEARCH_KEY}"], weight: 2}
#   - {name: batch, keys: ["${BATCH_KEY}"], priority: -1}

# redis: {url: "redis://127.0.0.1:6379"}

log:
  access: "-"
