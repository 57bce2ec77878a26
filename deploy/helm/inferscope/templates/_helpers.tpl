{{/* A StatefulSet's name must leave room for the hash that Kubernetes adds to its pod's labels. */}}
{{- define "inferscope.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{- .Release.Name | trunc 52 | trimSuffix "-" -}}
{{- else -}}
{{- printf "%s-%s" .Release.Name .Chart.Name | trunc 52 | trimSuffix "-" -}}
{{- end -}}
{{- end -}}

{{- define "inferscope.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "inferscope.labels" -}}
{{ include "inferscope.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "inferscope.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{- .Values.publicUrl -}}
{{- else if .Values.ingress.enabled -}}
{{- $scheme := ternary "https" "http" (not (empty .Values.ingress.tlsSecret)) -}}
{{- printf "%s://%s%s" $scheme .Values.ingress.host .Values.ingress.path | trimSuffix "/" -}}
{{- end -}}
{{- end -}}

{{/* The namespaces as a JSON list, whether they were given as a list or as one name. */}}
{{- define "inferscope.namespaces" -}}
{{- .Values.namespaces | default list | join "," | nospace | splitList "," | compact | uniq | toJson -}}
{{- end -}}
