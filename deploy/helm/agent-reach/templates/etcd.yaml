{{- if not .Values.etcd.external.endpoints }}
{{- $me := list . "etcd" }}
{{- $name := printf "%s-etcd" (include "reach.name" .) }}
{{- $hosts := include "reach.etcdHosts" . | splitList "," }}
{{- $member := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- $client := (lookup "v1" "Secret" .Release.Namespace (printf "%s-client" $name)).data }}
{{- if not (and $member $client) }}
{{- /* A CA of its own, whose key is dropped: no sidecar's certificate, nor any later one, opens etcd. */}}
{{- $ca := genCA "Agent-Reach etcd" 3650 }}
{{- $made := genSignedCert "member" nil (concat $hosts) 3650 $ca }}
{{- $member = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- $made = genSignedCert "control-plane" nil nil 3650 $ca }}
{{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "reach.metadata" $me | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $member | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "reach.metadata" (list . "etcd-client") | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $client | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  # No member is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: {{- include "reach.selector" $me | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: http, port: 2381}
---
{{ include "reach.disruptionBudget" $me }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "reach.metadata" $me | nindent 2 }}
spec:
  replicas: {{ len $hosts }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "reach.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reach.selector" $me | nindent 8 }}
    spec: {{- include "reach.pod" (list . .Values.etcd "etcd") | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          {{- include "reach.container" (list . .Values.etcd) | nindent 10 }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD_NAME).{{ include "reach.host" $me }}:2379
            - --initial-advertise-peer-urls=https://$(POD_NAME).{{ include "reach.host" $me }}:2380
            - --initial-cluster={{ range $n, $host := $hosts }}{{ if $n }},{{ end }}{{ $name }}-{{ $n }}=https://{{ $host }}:2380{{ end }}
            - --initial-cluster-token={{ include "reach.clusterName" . }}
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/ca.crt
            - --cert-file=/etc/etcd/tls.crt
            - --key-file=/etc/etcd/tls.key
            - --peer-client-cert-auth
            - --peer-cert-allowed-cn=member
            - --peer-trusted-ca-file=/etc/etcd/ca.crt
            - --peer-cert-file=/etc/etcd/tls.crt
            - --peer-key-file=/etc/etcd/tls.key
            - --auto-compaction-mode=periodic
            - --auto-compaction-retention=1h
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: http, containerPort: 2381}
          startupProbe:
            tcpSocket: {port: peer}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /health: restarting a member that has lost its quorum does not bring the others back.
          livenessProbe:
            tcpSocket: {port: peer}
            periodSeconds: 30
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /etc/etcd, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.etcd.storage }}}
{{- end }}
