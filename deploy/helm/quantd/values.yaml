image:
  # Required: an image built from deploy/docker/Dockerfile, with its tag or digest.
  name: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Secrets in the release's namespace. The chart needs `tls`, and `token` or `clientCa` or both.
secrets:
  # With the keys tls.crt and tls.key, as cert-manager writes them.
  tls: ""
  # With the key token.
  token: ""
  # With the key ca.crt: the authority that signs clients' certificates.
  clientCa: ""
# Lifts that need. Whoever can reach a pod can then use it.
insecure: false

accelerator:
  # cuda or ascend, to match the image. Empty serves on the CPU.
  kind: ""
  # What the device plugin calls it. Empty means nvidia.com/gpu or huawei.com/Ascend910; other chips
  # are huawei.com/Ascend310P and huawei.com/npu.
  resource: ""
  count: 1

# The memory budget follows from the memory limit.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    memory: 4Gi
# The CPU device's threads. 0 is one for each core, up to the CPU limit.
threads: 0

ports:
  grpc: 50051
  health: 50052
  metrics: 9464

log:
  level: info
  format: json

# A stopping pod goes on taking calls while its address is withdrawn, and then finishes them.
drainSeconds: 5
gracePeriodSeconds: 30

# Any other setting, such as QUANTD_MEMORY_BUDGET: 2GiB.
env: {}

replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # As in a HorizontalPodAutoscaler.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
# How many pods a node drain or an update may take away at once.
maxUnavailable: 1

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

runtimeClassName: ""
# On Ascend nodes, the id of the driver's group, HwHiAiUser.
supplementalGroups: []
podAnnotations: {}
podLabels: {}
# Ascend clusters usually schedule with "volcano". Empty means the cluster's default.
schedulerName: ""
nodeSelector: {}
tolerations: []
affinity: {}
