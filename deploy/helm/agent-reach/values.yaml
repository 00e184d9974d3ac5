images:
  # Where you pushed agent-reach/control-plane and agent-reach/sidecar. No registry publishes them.
  # The default can never be pulled from a stranger: it suits images that you load onto the nodes.
  registry: localhost
  tag: ""                  # empty: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []          # names; for the mesh's own pods. Agents' pods use their own

# Only ServiceAccount tokens for this audience join. Empty: RELEASE.NAMESPACE.agent-reach
audience: ""

# The mesh's policy. It is applied when it changes here, so a restart undoes no `reachctl policy apply`.
# Emptying it brings back the defaults. The chart adds one `service_accounts` rule, for `helm test`.
policy: {}

model:
  # download: each replica fetches it from Hugging Face when its pod starts
  # image:    the image was built with WITH_MODEL=1
  # volume:   `volume` holds a copy of $HF_HOME, and is mounted read-only
  source: download
  volume: {}               # such as {persistentVolumeClaim: {claimName: models}}

controlPlane:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 3Gi}
  env: []                  # such as HF_ENDPOINT, a REACH_… variable, or the key that routing.llm names
  nodeSelector: {}
  tolerations: []

etcd:
  # The chart's own three members. They are left out when `external.endpoints` is set.
  image: quay.io/coreos/etcd:v3.5.21
  storage: 8Gi
  storageClass: ""         # empty: the cluster's default
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 3Gi}
  nodeSelector: {}
  tolerations: []
  external:
    endpoints: []          # such as https://etcd-0.example:2379
    caSecret: ""           # a Secret with ca.crt
    clientSecret: ""       # a Secret with tls.crt and tls.key
    user: ""
    passwordSecret: ""     # a Secret with password

injector:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []

sidecar:
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 512Mi}
  env: {}                  # NAME: value, for every sidecar
  # Serve /metrics on each pod's address, with no credential. It names agents and capabilities, and
  # any pod can read it unless a NetworkPolicy covers that namespace: see networkPolicy.agentNamespaces.
  metrics: false

networkPolicy:
  enabled: true
  # Namespaces that deny by default. Each gets a policy that lets its labelled pods use the mesh.
  # List no other: a policy that selects a pod shuts out whatever no policy allows.
  agentNamespaces: []
  # Who may reach the control plane besides labelled pods, such as [{ipBlock: {cidr: 10.1.0.0/16}}].
  controlPlaneFrom: []
  # Who may read /metrics, which names agents. Probes and hooks come from the node, and always pass.
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  # TCP ports that the control plane may dial anywhere: the API server, the model hub, an LLM.
  egressPorts: [443, 6443, 8443]

jaeger:
  enabled: false           # one pod that keeps traces in memory
  image: jaegertracing/jaeger:2.15.0
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

serviceMonitor:
  enabled: false           # needs the Prometheus Operator; with sidecar.metrics, it scrapes the sidecars too
  labels: {}

prometheusRule:
  enabled: false           # the alerts; needs the Prometheus Operator
  labels: {}

grafanaDashboard:
  enabled: false           # a ConfigMap, which Grafana's dashboard sidecar finds by these labels
  labels: {grafana_dashboard: "1"}
