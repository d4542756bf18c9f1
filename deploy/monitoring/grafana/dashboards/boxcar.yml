apiVersion: 1
providers:
  - name: boxcar
    options: {path: /etc/grafana/provisioning/dashboards}
