{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "quantd.name" . }}
  labels: {{- merge (include "quantd.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "quantd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
