# The policy's first rule names it, so the test passes where other pods are refused.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "reach.metadata" (list . "test") | nindent 2 }}
---
# Passes only if the webhook adds a sidecar, the pod's token joins, and the control plane sends routes.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "reach.name" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: agent-reach-test
    agent-reach/inject: "true"
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{- include "reach.pod" (list . .Values.injector "test") | nindent 2 }}
  restartPolicy: Never
  serviceAccountName: {{ include "reach.name" . }}-test
  automountServiceAccountToken: false
  containers:
    - name: test
      image: {{ include "reach.image" (list . "control-plane") | quote }}
      {{- include "reach.container" (list . .Values.injector) | nindent 6 }}
      command: [reachctl, agents]
      env:
        - {name: HOME, value: /}
