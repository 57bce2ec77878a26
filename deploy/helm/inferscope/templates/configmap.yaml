{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "inferscope.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "inferscope.labels" . | nindent 4 }}
data:
  inferscope.toml: {{ .Values.config | quote }}
{{- end }}
