{{- $me := list . "injector" }}
{{- $name := printf "%s-injector" (include "reach.name" .) }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $tls }}
{{- $ca := genCA "Agent-Reach injector" 3650 }}
{{- $made := genSignedCert "injector" nil (list (include "reach.host" $me)) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "reach.metadata" $me | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "reach.clusterName" . }}
webhooks:
  - name: {{ include "reach.host" $me }}
    admissionReviewVersions: [v1]
    sideEffects: None
    # An agent without its sidecar would run and never be called. Only labelled pods wait on this.
    failurePolicy: Fail
    objectSelector:
      matchLabels: {agent-reach/inject: "true"}
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [agent-reach]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    clientConfig:
      caBundle: {{ get $tls "ca.crt" }}
      service:
        name: {{ $name }}
        namespace: {{ quote .Release.Namespace }}
        path: /inject
        port: 8443
---
apiVersion: v1
kind: Service
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "reach.selector" $me | nindent 4 }}
  ports:
    - {name: https, port: 8443}
---
{{ include "reach.disruptionBudget" $me }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.injector.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "reach.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reach.selector" $me | nindent 8 }}
      annotations:
        checksum/certificate: {{ get $tls "tls.crt" | sha256sum | quote }}
    spec: {{- include "reach.pod" (list . .Values.injector "injector") | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: injector
          image: {{ include "reach.image" (list . "control-plane") | quote }}
          {{- include "reach.container" (list . .Values.injector) | nindent 10 }}
          command: [reach-injector]
          args:
            - --listen=0.0.0.0:8443
            - --cert=/etc/reach/tls.crt
            - --key=/etc/reach/tls.key
            - --settings=/etc/reach/settings
          ports:
            - {name: https, containerPort: 8443}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: config, mountPath: /etc/reach, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ $name }}}
              - configMap: {name: {{ $name }}}
