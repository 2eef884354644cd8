# Values for deploy/chart: admission alone, with no proxy.
gateway: {enabled: false}
config:
  capacity:
    cluster: {admitter: headway}
    tiers: [rack]
    queues:
      - {name: research, deserved: {gpu: 32}}
      - {name: product, guarantee: {gpu: 8}, deserved: {gpu: 32}}
