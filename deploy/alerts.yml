# Prometheus alert rules for gpuvet. They expect the scrape job to be named gpuvet or dcgm-exporter.
groups:
  - name: gpuvet
    rules:
      - alert: GpuDown
        expr: gpuvet_gpu_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.pci_bus_id }} on {{ $labels.instance }} gives no readings"
          description: It is lost, hung or missing. Run gpuvet check on the node.

      - alert: GpuNodeFailedCheck
        expr: gpuvet_finding{severity="fail"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}: {{ $labels.action }}"
          description: Run gpuvet check on the node for the evidence and the fix.

      - alert: GpuvetSourceDown
        expr: gpuvet_source_up == 0 unless on (job, instance) gpuvet_released == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gpuvet on {{ $labels.instance }} cannot read {{ $labels.source }}"
          description: Faults that only this source shows go unseen. The exporter's front page gives the reason.

      - alert: GpuvetReleaseTooLong
        expr: gpuvet_released == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The driver on {{ $labels.instance }} has been released for 30 minutes"
          description: The command of a gpuvet release is still running, and the GPUs are not watched meanwhile.

      - alert: GpuvetExporterAbsent
        expr: up{job=~"gpuvet|dcgm-exporter"} == 0 or absent(up{job=~"gpuvet|dcgm-exporter"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "gpuvet is not scraped{{ with $labels.instance }} on {{ . }}{{ end }}"
          description: The exporter does not answer, or Prometheus has no target for it.
