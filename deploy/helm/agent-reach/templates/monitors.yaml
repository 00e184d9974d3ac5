{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "reach.metadata" (list . "servers") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: agent-reach
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  endpoints:
    - port: http
{{- if .Values.sidecar.metrics }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "reach.metadata" (list . "sidecars") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {agent-reach/inject: "true"}
  podMetricsEndpoints:
    - port: reach-http
{{- end }}
{{- end }}
