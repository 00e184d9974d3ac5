apiVersion: 1

providers:
  - name: Agent-Reach
    type: file
    options: {path: /etc/grafana/dashboards}
