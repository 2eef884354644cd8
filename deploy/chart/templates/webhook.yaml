{{- if include "headway.admits" . }}
{{- $ours := "headway-gateway.github.io/queue-name" }}
{{- $selectors := dict "queue" (list (dict "key" $ours "operator" "Exists")) }}
{{- if .Values.webhook.takesKueuesLabel }}
  {{- $_ := set $selectors "queue-in-kueue-spelling" (list (dict "key" "kueue.x-k8s.io/queue-name" "operator" "Exists") (dict "key" $ours "operator" "DoesNotExist")) }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "headway.metadata" (list . "-webhook") | nindent 2 }}
spec:
  selector: {{- include "headway.selector" (list . "control") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
# The role control fills it. A rule could not limit creating it to this name.
apiVersion: v1
kind: Secret
metadata: {{- include "headway.metadata" (list . "-webhook") | nindent 2 }}
---
# The role control fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "headway.webhookConfiguration" . | quote }}
  labels: {{- include "headway.labels" . | nindent 4 }}
webhooks:
  {{- range $name, $expressions := $selectors }}
  - name: {{ $name }}.headway-gateway.github.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # Only labelled objects wait for the gateway, and none of those gets past it.
    failurePolicy: Fail
    objectSelector:
      matchExpressions: {{- toYaml $expressions | nindent 8 }}
    matchConditions:
      - name: not-a-decision-of-the-gateway
        expression: request.resource.resource != "jobs" || request.userInfo.username != "system:serviceaccount:{{ $.Release.Namespace }}:{{ $.Release.Name }}-control"
      - name: not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
      # Whatever labels a policy gives them, the gateway's own pods can start without it.
      - name: not-the-gateway
        expression: >-
          request.namespace != "{{ $.Release.Namespace }}" ||
          object.metadata.?labels[?"app.kubernetes.io/name"].orValue("") != "headway" ||
          object.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") != "{{ $.Release.Name }}"
    clientConfig:
      service: {name: {{ $.Release.Name }}-webhook, namespace: {{ quote $.Release.Namespace }}, path: /admit}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
  {{- end }}
{{- end }}
