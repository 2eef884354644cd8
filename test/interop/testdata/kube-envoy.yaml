# Someone else's Envoy, set up as the protocol says for a picker at the address PICKER.
apiVersion: v1
kind: ConfigMap
metadata: {name: their-envoy}
data:
  envoy.yaml: |
    static_resources:
      listeners:
        - address: {socket_address: {address: 0.0.0.0, port_value: 8800}}
          filter_chains:
            - filters:
                - name: http
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                    stat_prefix: theirs
                    route_config:
                      virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: pods, timeout: 0s}}]}]
                    http_filters:
                      - name: picker
                        typed_config:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                          grpc_service: {envoy_grpc: {cluster_name: picker}}
                          processing_mode:
                            request_header_mode: SEND
                            request_body_mode: FULL_DUPLEX_STREAMED
                            request_trailer_mode: SEND
                            response_header_mode: SEND
                            response_body_mode: FULL_DUPLEX_STREAMED
                            response_trailer_mode: SEND
                          message_timeout: 60s
                      - name: router
                        typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
      clusters:
        - name: pods
          type: ORIGINAL_DST
          lb_policy: CLUSTER_PROVIDED
          original_dst_lb_config: {use_http_header: true, http_header_name: x-gateway-destination-endpoint}
        - name: picker
          load_assignment:
            cluster_name: picker
            endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: PICKER, port_value: 9002}}}}]}]
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: {http2_protocol_options: {}}
          transport_socket:
            name: tls
            typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: their-envoy}
spec:
  selector: {matchLabels: {app: their-envoy}}
  template:
    metadata: {labels: {app: their-envoy}}
    spec:
      serviceAccountName: default
      containers:
        - name: envoy
          image: envoyproxy/envoy
          args: [--config-path, /etc/envoy/envoy.yaml, --disable-hot-restart, --concurrency, "1"]
          volumeMounts: [{name: config, mountPath: /etc/envoy}]
          readinessProbe: {tcpSocket: {port: 8800}}
      volumes: [{name: config, configMap: {name: their-envoy}}]
---
apiVersion: v1
kind: Service
metadata: {name: their-envoy}
spec: {selector: {app: their-envoy}, ports: [{port: 80, targetPort: 8800}]}
