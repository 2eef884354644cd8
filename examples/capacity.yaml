# Try: gateway plan --config examples/capacity.yaml examples/jobs.csv
capacity:
  nodes:
    - {name: a, count: 2, type: h100, resources: {gpu: 8}, topology: {rack: r1}}
    - {name: b, count: 2, type: h100, resources: {gpu: 8}, topology: {rack: r2}}
  queues:
    - {name: research, deserved: {gpu: 24}}
    - {name: vision, parent: research, deserved: {gpu: 8}}
    - {name: speech, parent: research, deserved: {gpu: 16}}
    - {name: product, guarantee: {gpu: 2}, deserved: {gpu: 8}}
