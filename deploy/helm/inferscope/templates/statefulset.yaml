{{- $name := include "inferscope.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "inferscope.labels" . | nindent 4 }}
spec:
  # One server owns the database, so there is no setting for this.
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "inferscope.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "inferscope.labels" . | nindent 8 }}
      annotations:
        # A changed config file restarts the pod.
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # Kubernetes would otherwise set INFERSCOPE_* variables for the Service.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: inferscope
          image: {{ required "name the image with --set image=IMAGE" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --kubernetes
            {{- range include "inferscope.namespaces" . | fromJsonArray }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
            {{- with include "inferscope.publicUrl" . }}
            - {{ printf "--public-url=%s" . | quote }}
            {{- end }}
            {{- range .Values.trustedProxies }}
            - {{ printf "--trusted-proxy=%s" . | quote }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/inferscope/inferscope.toml
            {{- end }}
            {{- if .Values.oidc.issuer }}
            - {{ printf "--oidc-issuer=%s" .Values.oidc.issuer | quote }}
            - {{ printf "--oidc-client-id=%v" (required "set oidc.clientId beside oidc.issuer" .Values.oidc.clientId) | quote }}
            {{- range .Values.oidc.adminGroups }}
            - {{ printf "--oidc-admin-group=%v" . | quote }}
            {{- end }}
            {{- range .Values.oidc.viewerGroups }}
            - {{ printf "--oidc-viewer-group=%v" . | quote }}
            {{- end }}
            {{- range .Values.oidc.viewerDomains }}
            - {{ printf "--oidc-viewer-domain=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # The volume's root belongs to the root user, so the server makes a private folder inside it.
            - name: INFERSCOPE_DATA
              value: /data/inferscope
            - name: INFERSCOPE_LISTEN
              value: 0.0.0.0:8790
            {{- if .Values.oidc.issuer }}
            - name: INFERSCOPE_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ required "set oidc.secretName to the Secret that holds the client's secret" .Values.oidc.secretName | quote }}
                  key: {{ .Values.oidc.secretKey | quote }}
            {{- end }}
          {{- with .Values.envFromSecrets }}
          envFrom:
            {{- range . }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8790
          # All three use /healthz and not /readyz, because a degraded monitor must stay reachable.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/inferscope, readOnly: true}
            {{- end }}
      {{- if .Values.config }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
