{{/* Short enough that a StatefulSet's revision label still fits in 63 characters. */}}
{{- define "reach.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* For what is not namespaced, so that two meshes can share a cluster. */}}
{{- define "reach.clusterName" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.agent-reach
{{- end }}

{{- define "reach.audience" -}}
{{ .Values.audience | default (include "reach.clusterName" .) }}
{{- end }}

{{/*
The values' policy, with a first rule that lets `helm test` join. A replica applies it whenever its
bytes change, which undoes `reachctl policy apply`, so nothing else that an upgrade changes may go in.
*/}}
{{- define "reach.policy" -}}
{{- $policy := deepCopy (.Values.policy | default dict) }}
{{- $rule := dict "namespace" .Release.Namespace "name" (printf "%s-test" (include "reach.name" .)) "scope" "agent-reach-test" }}
{{- set $policy "service_accounts" (prepend ($policy.service_accounts | default list) $rule) | toJson }}
{{- end }}

{{/* Each of the following takes (list $ COMPONENT). */}}

{{- define "reach.image" -}}
{{- $ := first . -}}
{{ $.Values.images.registry }}/agent-reach/{{ last . }}:{{ $.Values.images.tag | default $.Chart.AppVersion }}
{{- end }}

{{- define "reach.host" -}}
{{ include "reach.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "reach.selector" -}}
app.kubernetes.io/name: agent-reach
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "reach.metadata" -}}
name: {{ include "reach.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "reach.selector" . | nindent 2 }}
{{- end }}

{{- define "reach.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "reach.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "reach.selector" . | nindent 6 }}
{{- end }}

{{/* What every pod's spec has. Takes (list $ VALUES COMPONENT). */}}
{{- define "reach.pod" -}}
{{- $ := first . -}}
{{- $values := index . 1 -}}
# A Service called `reach` or `etcd` would otherwise set variables that these programs read as flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "reach.selector" . | nindent 8 }}
{{- with $.Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What every container has. Takes (list $ VALUES). */}}
{{- define "reach.container" -}}
imagePullPolicy: {{ (first .).Values.images.pullPolicy }}
resources: {{ toJson (last .).resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The names of the chart's own etcd members, with commas between them. */}}
{{- define "reach.etcdHosts" -}}
{{- range $n := until 3 -}}
{{ if $n }},{{ end }}{{ include "reach.name" $ }}-etcd-{{ $n }}.{{ include "reach.host" (list $ "etcd") }}
{{- end }}
{{- end }}

{{- define "reach.tracingEnv" -}}
{{- if .Values.jaeger.enabled -}}
OTEL_EXPORTER_OTLP_ENDPOINT: http://{{ include "reach.host" (list . "jaeger") }}:4318
OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
{{- end }}
{{- end }}
