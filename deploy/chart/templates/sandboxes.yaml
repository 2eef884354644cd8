{{- with .Values.config.sandboxes }}
{{- $metadata := include "headway.metadata" (list $ "-sandboxes") -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data:
  headway.yaml: | {{- include "headway.sandboxConfig" $ | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- include "headway.selector" (list $ "sandboxes") | nindent 4 }}
  ports:
    - {name: e2b, port: 8090, targetPort: e2b}
---
# Each SandboxTemplate's policy opens what it needs. This one holds while that is not there yet, or no more.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Namespace }}.{{ $.Release.Name }}-sandboxes
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- include "headway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: headway-gateway.github.io/sandbox-owner, operator: Exists}]
  policyTypes: [Ingress, Egress]
{{- end }}
