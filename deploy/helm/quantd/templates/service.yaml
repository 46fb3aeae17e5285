# Headless: its name resolves to every ready pod, and clients spread their calls over them. A cluster
# address would tie each client to one pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quantd.name" . }}
  labels: {{- include "quantd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "quantd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc}
