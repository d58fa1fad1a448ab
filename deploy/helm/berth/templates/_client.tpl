{{/* The Deployment of a process that talks to both Kubernetes and Berth. Takes the root, its subcommand and its own flags. */}}
{{- define "berth.client" -}}
{{- $command := index . 1 }}
{{- $flags := index . 2 }}
{{- with first . }}
{{- $own := index .Values $command }}
{{- $name := printf "%s-%s" (include "berth.name" .) $command }}
{{- $labels := include "berth.labels" (list . $command) }}
{{- $caSecret := $own.caSecret | default .Values.server.tlsSecret }}
{{- if not (or $own.server .Values.server.enabled) }}
{{- fail (printf "set %s.server, since this release has no server" $command) }}
{{- end }}
{{- if and .Values.server.accessSecret (not (or $own.server $own.tokenSecret)) }}
{{- fail (printf "set %s.tokenSecret, since the server has an access file" $command) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas | default 1 }}
  # An agent of version 0.1 takes no part in the election, and must be gone before a newer one starts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "berth.selector" (list . $command) | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      {{- include "berth.pod" (list . $own) | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: {{ $command }}
          {{- include "berth.container" (list . $own) | nindent 10 }}
          args:
            - {{ $command }}
            - --server={{ $own.server | default (printf "%s:7420" (include "berth.host" .)) }}
            - --monitor-listen=0.0.0.0:7421
            {{- range $flags }}
            - {{ . }}
            {{- end }}
            {{- with $own.profile }}
            - --profile={{ . }}
            {{- end }}
            {{- if $own.tokenSecret }}
            - --token-file=/etc/berth/token/token
            {{- end }}
            {{- if $caSecret }}
            - --tls-ca=/etc/berth/ca/ca.crt
            {{- end }}
          env: {{ toJson $own.env }}
          ports:
            - {name: http, containerPort: 7421}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          volumeMounts:
            {{- if $own.tokenSecret }}
            - {name: token, mountPath: /etc/berth/token, readOnly: true}
            {{- end }}
            {{- if $caSecret }}
            - {name: ca, mountPath: /etc/berth/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with $own.tokenSecret }}
        - name: token
          secret:
            secretName: {{ quote . }}
            items: [{key: token, path: token}]
        {{- end }}
        {{- with $caSecret }}
        - name: ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
rules:
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
{{- $root := . }}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $root.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
