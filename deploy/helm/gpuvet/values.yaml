image:
  # Where you have pushed the image of deploy/container/Containerfile.
  repository: gpuvet
  tag: ""  # the chart's appVersion, if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The class that mounts the driver, unless that runtime is the default. The pod requests no GPU.
runtimeClassName: ""
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

port: 9400
# More flags of `gpuvet serve`.
arguments: []
# A counters file's text, and the config file's. Empty for the defaults.
counters: ""
config: ""

# Each of these costs privilege. With none, the pod runs as nobody and has no capability.
# Labels of pods, from the kubelet's socket: uid 0, still without a capability.
podLabels: false
# An embedded DCGM, for profiling metrics before Hopper: uid 0 with SYS_ADMIN, and an image that has libdcgm.
dcgm: false
# SXids, and Xids from before the pod's start: a privileged pod, since nothing less may open /dev/kmsg.
kernelLog: false

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 512Mi}

# These two need the Prometheus operator.
serviceMonitor:
  enabled: true
  interval: 30s
  labels: {}
alerts:
  enabled: true
  labels: {}
