# Set the thresholds to your own service's, above all that of BoxcarSlow.
groups:
  - name: boxcar
    rules:
      - alert: BoxcarDown
        expr: up{job=~"boxcar.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: BoxcarRestarted
        expr: increase(boxcar_restarts[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Triton was restarted on {{ $labels.instance }}. The log says why."
      - alert: BoxcarStepReloaded
        expr: sum by (model) (increase(boxcar_repairs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A step of {{ $labels.model }} died or hung, and was replaced."
      - alert: BoxcarRequestsLost
        expr: sum by (model) (rate(boxcar_refusals_total{cause=~"reloading|fatal"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} failed requests that killed a step, or outwaited a repair."
      - alert: BoxcarOverloaded
        expr: >-
          sum by (model) (rate(boxcar_refusals_total{cause="overload"}[5m]))
          / sum by (model) (rate(boxcar_images_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} refuses requests, as its queue is full."
      - alert: BoxcarCrowdCut
        expr: sum by (model) (rate(boxcar_cut_images_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} may lose objects in crowds. Raise confidence, or use tiles."
      - alert: BoxcarSlow
        expr: >-
          histogram_quantile(0.99, sum by (model, le) (rate(boxcar_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.model }} is {{ $value | humanizeDuration }}."
      - alert: BoxcarGatewayErrors
        expr: >-
          sum(rate(boxcar_gateway_failures_total[5m]))
          / sum(rate(boxcar_gateway_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gateway fails {{ $value | humanizePercentage }} of its requests."
      - alert: BoxcarStreamDown
        expr: boxcar_stream_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The stream {{ $labels.stream }} has no frames detected."
      - alert: BoxcarCropsFail
        expr: rate(boxcar_stream_crops_failed_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The attributes of the objects in {{ $labels.stream }} are out of date."
      - alert: BoxcarEventsLost
        expr: >-
          sum by (stream, cause)
          (rate(boxcar_stream_frames_dropped_total{cause=~"redis|mqtt|webhook"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Events of {{ $labels.stream }} do not reach {{ $labels.cause }}."
      - alert: BoxcarStoreFails
        expr: boxcar_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The event store is not being written. Its disk may be full."
      - alert: BoxcarScoresDrift
        expr: >-
          abs(
            sum by (model, class) (rate(boxcar_class_score_total[1h]))
            / sum by (model, class) (rate(boxcar_class_detections_total[1h]))
            - sum by (model, class) (rate(boxcar_class_score_total[7d]))
            / sum by (model, class) (rate(boxcar_class_detections_total[7d]))
          ) > 0.15
          and sum by (model, class) (increase(boxcar_class_detections_total[1h])) > 100
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The mean score of {{ $labels.class }} on {{ $labels.model }} is not the week's."
