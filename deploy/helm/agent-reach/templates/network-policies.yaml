{{- define "reach.dnsRule" -}}
ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}

{{/* Each number that the injector may choose. Some network plugins ignore the names of an init container's ports. */}}
{{- define "reach.peerPorts" -}}
ports: [{port: reach-peer}, {port: 8898}, {port: 18898}, {port: 28898}]
{{- end }}

{{- define "reach.metricsPorts" -}}
ports: [{port: reach-http}, {port: 8897}, {port: 18897}, {port: 28897}]
{{- end }}

{{- define "reach.sidecarPeer" -}}
namespaceSelector: {}
podSelector: {matchLabels: {agent-reach/inject: "true"}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "reach.peer" -}}
namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ (first .).Release.Namespace | quote }}}}
podSelector: {matchLabels: {{ include "reach.selector" . | fromYaml | toJson }}}
{{- end }}

{{/* Takes (list $ COMPONENT). The rules follow it. */}}
{{- define "reach.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "reach.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "reach.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $sidecars := include "reach.sidecarPeer" . | fromYaml | toJson }}
{{- $monitoring := toJson .Values.networkPolicy.metricsFrom }}
{{- $control := include "reach.peer" (list . "control") | fromYaml | toJson }}
{{- $etcd := include "reach.peer" (list . "etcd") | fromYaml | toJson }}
{{- $jaeger := include "reach.peer" (list . "jaeger") | fromYaml | toJson }}
{{ include "reach.networkPolicy" (list . "control") }}
  ingress:
    - from:
        - {{ $sidecars }}
        {{- range .Values.networkPolicy.controlPlaneFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: 7700}, {port: 7701}]
    - from: [{{ $control }}]
      ports: [{port: 7701}]
    - from: {{ $monitoring }}
      ports: [{port: 7702}]
  egress:
    - {{ include "reach.dnsRule" . }}
    # Replicas ask each other about their sidecars' calls.
    - to: [{{ $control }}]
      ports: [{port: 7701}]
    # The control plane checks the address that each sidecar advertises.
    - to: [{{ $sidecars }}]
      {{ include "reach.peerPorts" $ }}
    {{- with .Values.networkPolicy.controlPlaneFrom }}
    - to: {{ toJson . }}
    {{- end }}
    - ports:
        {{- range .Values.networkPolicy.egressPorts }}
        - port: {{ . }}
        {{- end }}
        {{- range .Values.etcd.external.endpoints }}
        - port: {{ splitList ":" . | last }}
        {{- end }}
    - to: [{{ $etcd }}, {{ $jaeger }}]
      ports: [{port: 2379}, {port: 4318}]
---
{{ include "reach.networkPolicy" (list . "injector") }}
  # The API server is no pod, so no selector can name it.
  ingress:
    - ports: [{port: 8443}]
{{- if not .Values.etcd.external.endpoints }}
---
{{ include "reach.networkPolicy" (list . "etcd") }}
  ingress:
    - from: [{{ $control }}]
      ports: [{port: 2379}]
    - from: [{{ $etcd }}]
      ports: [{port: 2380}]
    - from: {{ $monitoring }}
      ports: [{port: 2381}]
  egress:
    - {{ include "reach.dnsRule" . }}
    - to: [{{ $etcd }}]
      ports: [{port: 2380}]
{{- end }}
{{- if .Values.jaeger.enabled }}
---
# Its pages show every tenant's traces, so only `kubectl port-forward` reaches them.
{{ include "reach.networkPolicy" (list . "jaeger") }}
  ingress:
    - from: [{{ $sidecars }}, {{ $control }}]
      ports: [{port: 4318}]
{{- end }}
{{- range append .Values.networkPolicy.agentNamespaces "" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "reach.clusterName" $ }}{{ if not . }}-test{{ end }}
  namespace: {{ default $.Release.Namespace . | quote }}
spec:
  podSelector:
    matchLabels:
      agent-reach/inject: "true"
      {{- if not . }}
      app.kubernetes.io/name: agent-reach-test
      {{- end }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{{ $sidecars }}, {{ $control }}]
      {{ include "reach.peerPorts" $ }}
    {{- if $.Values.sidecar.metrics }}
    - from: {{ $monitoring }}
      {{ include "reach.metricsPorts" $ }}
    {{- end }}
  egress:
    - {{ include "reach.dnsRule" $ }}
    - to: [{{ $sidecars }}]
      {{ include "reach.peerPorts" $ }}
    - to: [{{ $control }}, {{ $jaeger }}]
      ports: [{port: 7700}, {port: 7701}, {port: 4318}]
{{- end }}
{{- end }}
