{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reach.metadata" (list . "dashboard") | nindent 2 }}
    {{- with .Values.grafanaDashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  agent-reach.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
