{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $name := include "berth.name" . }}
{{- $selector := include "berth.selector" (list . "server") }}
{{- $labels := include "berth.labels" (list . "server") }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $server.tlsSecret) }}
{{- if not (or $server.accessSecret $server.allowUnauthenticated) }}
{{- fail "set server.accessSecret, or server.allowUnauthenticated=true to make every caller an admin" }}
{{- end }}
{{- if and $server.clientCertificates (not (and $server.tlsSecret $server.accessSecret)) }}
{{- fail "server.clientCertificates needs server.tlsSecret and server.accessSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (sha256sum $server.config)) $server.podAnnotations | toJson }}
    spec:
      {{- include "berth.pod" (list . $server) | nindent 6 }}
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: server
          {{- include "berth.container" (list . $server) | nindent 10 }}
          args:
            - serve
            {{- if $server.ipv6 }}
            - --listen=[::]:7420
            - --http-listen=[::]:7421
            - --advertise-address=[$(POD_IP)]:7420
            {{- else }}
            - --listen=0.0.0.0:7420
            - --http-listen=0.0.0.0:7421
            - --advertise-address=$(POD_IP):7420
            {{- end }}
            - --log-format=json
            {{- if $server.accessSecret }}
            - --access-file=/etc/berth/access/access.yaml
            {{- else }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $server.tlsSecret }}
            - --tls-cert=/etc/berth/tls/tls.crt
            - --tls-key=/etc/berth/tls/tls.key
            - --tls-peer-ca=/etc/berth/tls/ca.crt
            - --tls-peer-name={{ include "berth.host" . }}
            {{- end }}
            {{- if $server.clientCertificates }}
            - --tls-client-ca=/etc/berth/tls/ca.crt
            {{- end }}
            {{- if $server.config }}
            - --config=/etc/berth/config/scheduler.yaml
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: BERTH_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ required "set server.databaseSecret to a Secret whose key url is the Postgres URL" $server.databaseSecret }}
                  key: url
            {{- with $server.otlpEndpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- with $server.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
          # Nothing is answered until the schema is migrated.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
          volumeMounts:
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            {{- if $server.accessSecret }}
            - {name: access, mountPath: /etc/berth/access, readOnly: true}
            {{- end }}
            {{- if $server.tlsSecret }}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- with $server.accessSecret }}
        - name: access
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $server.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
data:
  scheduler.yaml: {{ quote $server.config }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: http, port: 7421, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
