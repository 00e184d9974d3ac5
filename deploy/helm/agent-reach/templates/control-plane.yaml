{{- $me := list . "control" }}
{{- $name := include "reach.name" . }}
{{- $values := .Values.controlPlane }}
{{- $etcd := .Values.etcd.external }}
{{- if ne (empty $etcd.user) (empty $etcd.passwordSecret) }}
{{- fail "Set both etcd.external.user and etcd.external.passwordSecret, or neither." }}
{{- end }}
{{- if not $etcd.endpoints }}
{{- $urls := list }}
{{- range include "reach.etcdHosts" . | splitList "," }}
{{- $urls = append $urls (printf "https://%s:2379" .) }}
{{- end }}
{{- $secret := printf "%s-etcd-client" $name }}
{{- $etcd = dict "endpoints" $urls "caSecret" $secret "clientSecret" $secret }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "reach.metadata" $me | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "reach.clusterName" . }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "reach.clusterName" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "reach.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-control
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "reach.selector" $me | nindent 4 }}
  ports:
    - {name: join, port: 7700}
    - {name: mesh, port: 7701}
    - {name: http, port: 7702}
---
{{ include "reach.disruptionBudget" $me }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reach.metadata" (list . "policy") | nindent 2 }}
data:
  policy.json: {{ include "reach.policy" . | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "reach.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reach.selector" $me | nindent 8 }}
      annotations:
        checksum/policy: {{ include "reach.policy" . | sha256sum | quote }}
    spec: {{- include "reach.pod" (list . $values "control") | nindent 6 }}
      serviceAccountName: {{ $name }}-control
      containers:
        - name: control
          image: {{ include "reach.image" (list . "control-plane") | quote }}
          {{- include "reach.container" (list . $values) | nindent 10 }}
          command: [reach-control]
          args:
            - --listen=0.0.0.0:7700
            - --mesh-listen=0.0.0.0:7701
            - --http=0.0.0.0:7702
            - --data=/var/lib/reach
            - --root=/etc/reach/root.pem
            - {{ printf "--kubernetes-audience=%s" (include "reach.audience" .) | quote }}
            - --etcd={{ join "," $etcd.endpoints }}
            {{- if $etcd.caSecret }}
            - --etcd-ca=/etc/reach/etcd-ca.crt
            {{- end }}
            {{- if $etcd.clientSecret }}
            - --etcd-cert=/etc/reach/etcd.crt
            - --etcd-key=/etc/reach/etcd.key
            {{- end }}
            {{- if $etcd.user }}
            - {{ printf "--etcd-user=%s" $etcd.user | quote }}
            - --etcd-password-file=/etc/reach/etcd-password
            {{- end }}
            - --policy=/etc/reach/policy.json
          env:
            # These two are for `kubectl exec … -- reachctl`.
            - {name: REACH_CONTROL, value: "127.0.0.1:7700"}
            - {name: REACH_TOKEN_FILE, value: /var/lib/reach/admin.token}
            - {name: HOME, value: /tmp}
            - {name: HF_HOME, value: /models}
            {{- if ne .Values.model.source "download" }}
            - {name: HF_HUB_OFFLINE, value: "1"}
            {{- end }}
            {{- range $variable, $value := include "reach.tracingEnv" . | fromYaml }}
            - {{ dict "name" $variable "value" $value | toJson }}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: join, containerPort: 7700}
            - {name: mesh, containerPort: 7701}
            - {name: http, containerPort: 7702}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending new connections here.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: config, mountPath: /etc/reach, readOnly: true}
            - {name: data, mountPath: /var/lib/reach}
            - {name: tmp, mountPath: /tmp}
            {{- if ne .Values.model.source "image" }}
            - {name: models, mountPath: /models, readOnly: {{ eq .Values.model.source "volume" }}}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if ne .Values.model.source "image" }}
        - {{ merge (dict "name" "models") (.Values.model.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- end }}
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ $name }}-root}
              {{- with $etcd.caSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: etcd-ca.crt}]
              {{- end }}
              {{- with $etcd.clientSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: etcd.crt}, {key: tls.key, path: etcd.key}]
              {{- end }}
              {{- with $etcd.passwordSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: password, path: etcd-password}]
              {{- end }}
              - configMap: {name: {{ $name }}-policy}
