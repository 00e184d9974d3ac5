{{- if .Values.jaeger.enabled }}
{{- $me := list . "jaeger" }}
apiVersion: v1
kind: Service
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "reach.selector" $me | nindent 4 }}
  ports:
    - {name: otlp, port: 4318}
    - {name: ui, port: 16686}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "reach.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reach.selector" $me | nindent 8 }}
    spec: {{- include "reach.pod" (list . .Values.jaeger "jaeger") | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: jaeger
          image: {{ quote .Values.jaeger.image }}
          {{- include "reach.container" (list . .Values.jaeger) | nindent 10 }}
          env:
            - {name: JAEGER_LISTEN_HOST, value: 0.0.0.0}
          ports:
            - {name: otlp, containerPort: 4318}
            - {name: ui, containerPort: 16686}
          readinessProbe:
            httpGet: {path: /, port: ui}
{{- end }}
