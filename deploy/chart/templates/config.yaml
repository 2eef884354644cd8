apiVersion: v1
kind: ConfigMap
metadata: {{- include "headway.metadata" (list . "") | nindent 2 }}
data:
  headway.yaml: | {{- include "headway.config" . | nindent 4 }}
{{- if include "headway.needsToken" . }}
{{- $last := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-envoy") }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "headway.metadata" (list . "-envoy") | nindent 2 }}
data:
  token: {{ ($last.data).token | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
