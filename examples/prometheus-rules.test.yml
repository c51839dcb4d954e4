# promtool test rules examples/prometheus-rules.test.yml
rule_files: [prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: A warning rises to one alarm, which outlasts a new message and a lost scrape, and ends
    interval: 1m
    input_series:
      - series: streamcm_alarm{job="fraud",id="a1",level="warning",model="v7",metric="recall",message="Fewer caught."}
        values: 1x9 stale
      - series: streamcm_alarm{job="fraud",id="a1",level="alarm",model="v7",metric="recall",segment="<!channel>",message="At 30%."}
        values: _x10 1x9 stale
      - series: streamcm_alarm{job="fraud",id="a1",level="alarm",model="v7",metric="recall",segment="<!channel>",message="At 28%."}
        values: _x22 1x9 stale
    alert_rule_test:
      - { eval_time: 5m, alertname: StreamcmAlarm }
      - eval_time: 5m
        alertname: StreamcmWarning
        exp_alerts:
          - exp_labels: { job: fraud, id: a1, model: v7, metric: recall, severity: warning }
            exp_annotations: { summary: Fewer caught. }
      - eval_time: 21m
        alertname: StreamcmAlarm
        exp_alerts:
          - exp_labels: &alarm { job: fraud, id: a1, model: v7, metric: recall, severity: critical }
            exp_annotations: { summary: At 30%. }
      - { eval_time: 21m, alertname: StreamcmWarning }
      - eval_time: 25m
        alertname: StreamcmAlarm
        exp_alerts:
          - exp_labels: *alarm
            exp_annotations: { summary: At 28%. }
      - { eval_time: 40m, alertname: StreamcmAlarm }

  - name: Of four stores, one is well, one cannot tell, one was never checked and one no longer is
    interval: 1m
    input_series:
      - { series: 'streamcm_store_up{job="well"}', values: 1x70 }
      - { series: 'streamcm_verdict{job="well",status="insufficient"}', values: 0x70 }
      - { series: 'streamcm_verdict_age_seconds{job="well"}', values: 0+60x70 }
      - { series: 'streamcm_verdict{job="new",status="insufficient"}', values: 1x70 }
      - { series: 'streamcm_store_up{job="never"}', values: 1x70 }
      - { series: 'streamcm_store_up{job="old"}', values: 1x70 }
      - { series: 'streamcm_verdict_age_seconds{job="old"}', values: 100000+60x70 }
    alert_rule_test:
      - eval_time: 65m
        alertname: StreamcmInsufficientData
        exp_alerts:
          - exp_labels: { job: new, severity: warning }
            exp_annotations:
              summary: The data cannot vouch for the model. `streamcm check` says why.
      - eval_time: 65m
        alertname: StreamcmNotChecked
        exp_alerts:
          - exp_labels: { job: never, severity: warning }
            exp_annotations: &unchecked { summary: There is no verdict from the last 26 hours. }
          - exp_labels: { job: old, severity: warning }
            exp_annotations: *unchecked
      - { eval_time: 65m, alertname: StreamcmDown }

  - name: The store cannot be read, and then the server goes
    interval: 1m
    input_series:
      - { series: 'streamcm_store_up{job="fraud"}', values: 0x14 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: StreamcmDown }
      - eval_time: 12m
        alertname: StreamcmDown
        exp_alerts:
          - exp_labels: { job: fraud, severity: warning }
            exp_annotations: &down
              summary: The store cannot be read, or nothing serves its metrics.
      - eval_time: 30m
        alertname: StreamcmDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: *down
