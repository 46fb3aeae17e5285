apiVersion: v2
name: quantd
description: A gRPC service that quantizes tensors
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release with gRPC probes.
kubeVersion: ">=1.24.0-0"
