{{- define "gpuvet.name" -}}
{{ ternary .Release.Name (printf "%s-gpuvet" .Release.Name) (contains "gpuvet" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpuvet.labels" -}}
app.kubernetes.io/name: gpuvet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuvet.metadata" -}}
name: {{ include "gpuvet.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gpuvet.labels" . | nindent 2 }}
{{- end }}
