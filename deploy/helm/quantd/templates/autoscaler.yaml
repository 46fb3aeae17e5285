{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "quantd.name" . }}
  labels: {{- include "quantd.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "quantd.name" . }}
  {{- omit .Values.autoscaling "enabled" | toYaml | nindent 2 }}
{{- end }}
