apiVersion: v2
name: headway
description: An inference gateway, as a Gateway API implementation or as the endpoint picker behind another
version: 0.1.0
# Envoy runs as a native sidecar.
kubeVersion: ">=1.29.0-0"
