apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "quantd.name" . }}
  labels: {{- include "quantd.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "quantd.selector" . | nindent 6 }}
