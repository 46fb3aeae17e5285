{{- define "quantd.name" -}}
{{ contains "quantd" .Release.Name | ternary .Release.Name (print .Release.Name "-quantd") | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "quantd.selector" -}}
app.kubernetes.io/name: quantd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "quantd.labels" -}}
{{ include "quantd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The server's settings, as a map. */}}
{{- define "quantd.env" -}}
{{- $secrets := .Values.secrets -}}
{{- if not (or .Values.insecure (and $secrets.tls (or $secrets.token $secrets.clientCa))) }}
{{- fail "set secrets.tls, and secrets.token or secrets.clientCa; or set insecure=true" }}
{{- else if and $secrets.clientCa (not $secrets.tls) }}
{{- fail "set secrets.tls too: client certificates need TLS" }}
{{- end -}}
QUANTD_LISTEN: 0.0.0.0:{{ .Values.ports.grpc }}
QUANTD_HEALTH_LISTEN: 0.0.0.0:{{ .Values.ports.health }}
QUANTD_METRICS_LISTEN: 0.0.0.0:{{ .Values.ports.metrics }}
QUANTD_DEVICES: {{ list .Values.accelerator.kind "cpu" | compact | join "," }}
QUANTD_THREADS: {{ .Values.threads | quote }}
QUANTD_DRAIN_DELAY: {{ .Values.drainSeconds | quote }}
QUANTD_GRACE_PERIOD: {{ .Values.gracePeriodSeconds | quote }}
QUANTD_LOG_LEVEL: {{ .Values.log.level }}
QUANTD_LOG_FORMAT: {{ .Values.log.format }}
{{- if .Values.insecure }}
QUANTD_INSECURE: "true"
{{- end }}
{{- if $secrets.tls }}
QUANTD_TLS_CERT: /etc/quantd/tls/tls.crt
QUANTD_TLS_KEY: /etc/quantd/tls/tls.key
{{- end }}
{{- if $secrets.token }}
QUANTD_TOKEN_FILE: /etc/quantd/token/token
{{- end }}
{{- if $secrets.clientCa }}
QUANTD_TLS_CLIENT_CA: /etc/quantd/client-ca/ca.crt
{{- end }}
{{- end }}

{{- define "quantd.resources" -}}
{{- $resources := deepCopy .Values.resources }}
{{- with .Values.accelerator }}
{{- if .kind }}
{{- $usual := get (dict "cuda" "nvidia.com/gpu" "ascend" "huawei.com/Ascend910") .kind }}
{{- $resources = merge $resources (dict "limits" (dict (.resource | default $usual) .count)) }}
{{- end }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
