apiVersion: v1
kind: Service
metadata:
  name: {{ include "inferscope.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "inferscope.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "inferscope.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
