apiVersion: v2
name: gpuvet
description: A Prometheus exporter for NVIDIA GPUs that stands in for dcgm-exporter
version: 0.1.0
appVersion: 0.1.0
