# Try: gateway plan --config examples/manifests.yaml examples/jobs.csv
capacity:
  nodes:
    - {name: a, count: 4, type: h100, resources: {gpu: 8}}
  manifests: [kueue.yaml]
