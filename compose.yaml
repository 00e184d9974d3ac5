# A whole mesh on one machine: `docker compose up -d`. See docs/guides/run-with-compose.md.
name: agent-reach

x-locked-down: &locked-down
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-full-image: &full-image
  <<: *locked-down
  build: {context: ., target: control-plane}

x-ready: &ready
  test:
    - CMD
    - python3
    - -c
    - "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"
  interval: 5s
  timeout: 10s
  start_period: 2m

x-tracing: &tracing
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf

x-admin: &admin
  REACH_CONTROL: control:7700
  REACH_TOKEN_FILE: /control/admin.token

# Leaves a token for one namespace in a sidecar's volume, so that no sidecar sees the admin token.
# It lasts, since a stack that was down for longer than its certificates live must join again.
x-token: &token
  <<: *full-image
  restart: "no"
  entrypoint:
    - sh
    - -c
    - >-
      test -s /data/join.token ||
      (umask 077 && reachctl token create --namespace default --expires 3650d > /data/join.token)
  environment: *admin
  networks: [mesh]
  depends_on: {control: {condition: service_healthy}}

x-sidecar-settings: &sidecar-settings
  <<: *tracing
  REACH_CONTROL: control:7700
  REACH_TOKEN_FILE: /data/join.token
  REACH_DATA: /data
  REACH_PEER: 0.0.0.0:7702
  REACH_HTTP: 0.0.0.0:9464
  REACH_DRAIN: 25s

x-sidecar: &sidecar
  <<: *locked-down
  build: {context: ., target: sidecar}
  environment: *sidecar-settings
  healthcheck: *ready
  networks: [mesh]
  stop_grace_period: 30s

# An agent shares its sidecar's network, as in a pod, so the two talk over loopback.
x-beside-a: &beside-a
  <<: *full-image
  entrypoint: [python3, -m, agent_reach.reachctl.demo.agents]
  environment: {REACH_URL: "http://127.0.0.1:8899"}
  init: true
  network_mode: service:sidecar-a
  depends_on: {sidecar-a: {condition: service_healthy, restart: true}}

x-beside-b: &beside-b
  <<: *beside-a
  network_mode: service:sidecar-b
  depends_on: {sidecar-b: {condition: service_healthy, restart: true}}

services:
  etcd:
    <<: *locked-down
    image: quay.io/coreos/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    volumes: ["etcd:/data"]
    networks: [store]

  control:
    <<: *full-image
    environment:
      <<: *tracing
      REACH_LISTEN: 0.0.0.0:7700
      REACH_MESH_LISTEN: 0.0.0.0:7701
      REACH_HTTP: 0.0.0.0:9464
      REACH_DATA: /data
      REACH_ETCD: http://etcd:2379
      REACH_CONSOLE_URL: http://127.0.0.1:9464
      REACH_JAEGER_URL: http://127.0.0.1:16686
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["control:/data", "models:/models"]
    networks: [mesh, store]
    healthcheck: *ready
    depends_on: [etcd]

  # The sidecar of the programs on the host.
  gateway:
    <<: *sidecar
    environment:
      <<: *sidecar-settings
      REACH_HOST: 0.0.0.0
      REACH_CONSOLE_URL: http://127.0.0.1:9464
      REACH_ALLOW_ENDPOINT: host.docker.internal,${DOCKER_BRIDGE_ADDRESS:-172.17.0.1}
    ports: ["127.0.0.1:8899:8899"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["gateway:/data"]
    depends_on: {gateway-token: {condition: service_completed_successfully}}
  gateway-token:
    <<: *token
    volumes: ["gateway:/data", "control:/control:ro"]

  sidecar-a:
    <<: *sidecar
    volumes: ["sidecar-a:/data"]
    depends_on: {sidecar-a-token: {condition: service_completed_successfully}}
  sidecar-a-token:
    <<: *token
    volumes: ["sidecar-a:/data", "control:/control:ro"]
  customer-service: {<<: *beside-a, command: [customer_service]}
  report-agent: {<<: *beside-a, command: [report_agent]}

  sidecar-b:
    <<: *sidecar
    volumes: ["sidecar-b:/data"]
    depends_on: {sidecar-b-token: {condition: service_completed_successfully}}
  sidecar-b-token:
    <<: *token
    volumes: ["sidecar-b:/data", "control:/control:ro"]
  order-agent: {<<: *beside-b, command: [order_agent]}
  minutes-agent: {<<: *beside-b, command: [minutes_agent]}
  contract-agent: {<<: *beside-b, command: [contract_agent]}
  unit-converter: {<<: *beside-b, command: [unit_converter]}

  # docker compose run --rm reachctl agents
  reachctl:
    <<: *full-image
    profiles: [tools]
    restart: "no"
    entrypoint: [reachctl]
    environment:
      <<: *admin
      REACH_URL: http://127.0.0.1:8899
    volumes: ["control:/control:ro"]
    network_mode: service:gateway

  jaeger:
    <<: *locked-down
    image: jaegertracing/jaeger:2.15.0
    environment: {JAEGER_LISTEN_HOST: 0.0.0.0}
    ports: ["127.0.0.1:16686:16686"]
    networks: [mesh]

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./deploy/helm/agent-reach/files/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    networks: [mesh, dashboards]

  grafana:
    <<: *locked-down
    image: grafana/grafana:12.3.1
    environment:
      # No account, so no default password. An editor can explore, but cannot add a data source.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      # Each of these would call its maker.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/compose/grafana-data-source.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./deploy/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/agent-reach.yaml:ro
      - ./deploy/helm/agent-reach/files/dashboard.json:/etc/grafana/dashboards/agent-reach.json:ro
      - grafana:/var/lib/grafana
    networks: [dashboards]

networks:
  mesh:
  dashboards:
  store: {internal: true}  # etcd asks for no credential, so only the control plane is on its network

volumes:
  etcd:
  control:
  models:
  gateway:
  sidecar-a:
  sidecar-b:
  prometheus:
  grafana:
