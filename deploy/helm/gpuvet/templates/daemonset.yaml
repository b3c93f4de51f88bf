{{- $isRoot := or .Values.podLabels .Values.dcgm .Values.kernelLog -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpuvet.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuvet.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuvet.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
    spec:
      automountServiceAccountToken: false
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: gpuvet
          image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --address=:{{ .Values.port }}
            {{- if .Values.counters }}
            - --collectors=/etc/gpuvet/counters.csv
            {{- end }}
            {{- if .Values.podLabels }}
            - --kubernetes
            {{- end }}
            {{- range .Values.arguments }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /health, port: metrics}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: {{ if $isRoot }}0{{ else }}65534{{ end }}
            runAsNonRoot: {{ not $isRoot }}
            readOnlyRootFilesystem: true
            {{- if .Values.kernelLog }}
            privileged: true
            {{- else }}
            # Kubernetes refuses SYS_ADMIN where this is false.
            allowPrivilegeEscalation: {{ .Values.dcgm }}
            capabilities: {drop: [ALL], add: [{{ if .Values.dcgm }}SYS_ADMIN{{ end }}]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuvet, readOnly: true}
            - {name: releases, mountPath: /run/gpuvet, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuvet, readOnly: true}
            {{- if .Values.podLabels }}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "gpuvet.name" . }}}}
        # So that the host's `gpuvet release` and `gpuvet ack` hold here too.
        - {name: releases, hostPath: {path: /run/gpuvet, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/gpuvet, type: DirectoryOrCreate}}
        {{- if .Values.podLabels }}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        {{- end }}
