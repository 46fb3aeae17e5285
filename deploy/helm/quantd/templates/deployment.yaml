apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "quantd.name" . }}
  labels: {{- include "quantd.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      # A new pod may have to wait for an old one's accelerator.
      maxUnavailable: {{ empty .Values.accelerator.kind | ternary 0 .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "quantd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "quantd.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A service named quantd would add variables that start with QUANTD_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.gracePeriodSeconds 5 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        supplementalGroups: {{ toJson .Values.supplementalGroups }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: quantd
          # It has no command, which would replace the entry point that sets up CANN.
          image: {{ required "set image.name to an image built from deploy/docker/Dockerfile" .Values.image.name | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            {{- range $name, $value := mergeOverwrite (include "quantd.env" . | fromYaml) .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # Kubernetes' gRPC probes cannot speak TLS, so they have a port of their own. Accelerators
          # are tested before it opens.
          startupProbe:
            grpc: {port: {{ .Values.ports.health }}, service: liveness}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc: {port: {{ .Values.ports.health }}}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: {{ .Values.ports.health }}, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- include "quantd.resources" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $use, $secret := .Values.secrets }}
            {{- if $secret }}
            # Mounted as a folder, so that a renewed secret reaches the running server.
            - {name: {{ kebabcase $use }}, mountPath: /etc/quantd/{{ kebabcase $use }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $use, $secret := .Values.secrets }}
        {{- if $secret }}
        - name: {{ kebabcase $use }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 0440
            # Nothing else is mounted: an authority's secret may also hold its key.
            items:
              {{- range get (dict "tls" (list "tls.crt" "tls.key") "token" (list "token") "clientCa" (list "ca.crt")) $use }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "quantd.selector" . | nindent 14 }}
      {{- with .Values.schedulerName }}
      schedulerName: {{ quote . }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
