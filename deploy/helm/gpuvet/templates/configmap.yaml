apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuvet.metadata" . | nindent 2 }}
data:
  config.toml: {{ toJson .Values.config }}
  counters.csv: {{ toJson .Values.counters }}
