# Alert rules for streamcm's /metrics. Name this file under `rule_files` in prometheus.yml.
# They take each store to be one job, however many hosts serve it.
groups:
  - name: streamcm
    rules:
      # The message changes as labels come, so it is an annotation: as a label it would make a new
      # alert each time. Unlike the `segment` label, it is safe to post in a chat.
      - alert: StreamcmAlarm
        expr: max by (job, id, model, metric) (streamcm_alarm{level="alarm"})
        keep_firing_for: 5m # a scrape that fails ends nothing
        labels:
          severity: critical
        annotations: &message
          summary: >-
            {{ with printf "streamcm_alarm{job=%q,id=%q}" $labels.job $labels.id | query
            }}{{ . | first | label "message" }}{{ end }}

      - alert: StreamcmWarning
        expr: max by (job, id, model, metric) (streamcm_alarm{level="warning"})
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations: *message

      - alert: StreamcmInsufficientData
        expr: max by (job) (streamcm_verdict{status="insufficient"}) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The data cannot vouch for the model. `streamcm check` says why.

      - alert: StreamcmNotChecked
        expr: max by (job) (streamcm_store_up == 1) unless on (job) streamcm_verdict_age_seconds < 26 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: There is no verdict from the last 26 hours.

      - alert: StreamcmDown
        expr: max by (job) (streamcm_store_up) == 0 or absent(streamcm_store_up)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The store cannot be read, or nothing serves its metrics.
