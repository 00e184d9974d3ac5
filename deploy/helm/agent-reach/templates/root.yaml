{{- $name := printf "%s-root" (include "reach.name" .) }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $root := dig "data" "root.pem" "" $secret | b64dec }}
{{- if not $root }}
{{- if $secret }}
{{- /* Helm would delete it to make the hook below. */}}
{{- fail (printf "The Secret %s has nothing under the key root.pem, and was left as it is. Create it again with --from-file=root.pem=FILE." $name) }}
{{- end }}
{{- if .Release.IsUpgrade }}
{{- fail (printf "The Secret %s is missing, and a new root would shut out every sidecar and token. Put the Secret back from your backup. For a dry run, use --dry-run=server." $name) }}
{{- end }}
{{- $made := genCAWithKey "Agent-Reach root" 3650 (genPrivateKey "ecdsa") }}
{{- $root = print $made.Key $made.Cert }}
# A hook, so that Helm makes it once and no upgrade, rollback or uninstall touches it.
apiVersion: v1
kind: Secret
metadata: {{- include "reach.metadata" (list . "root") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install
data:
  root.pem: {{ b64enc $root }}
{{- end }}
---
# What the injector puts in each pod. It is here because only this file knows a root that was just made.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reach.metadata" (list . "injector") | nindent 2 }}
data:
  settings: |
    image: {{ include "reach.image" (list . "sidecar") | quote }}
    image_pull_policy: {{ .Values.images.pullPolicy }}
    control: {{ include "reach.host" (list . "control") }}:7700
    audience: {{ include "reach.audience" . | quote }}
    metrics: {{ .Values.sidecar.metrics | default false }}
    resources: {{ toJson .Values.sidecar.resources }}
    env: {{ merge (dict) .Values.sidecar.env (include "reach.tracingEnv" . | fromYaml) | toJson }}
    root: |
      {{- regexFindAll "-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----" $root -1 | join "\n" | nindent 6 }}
