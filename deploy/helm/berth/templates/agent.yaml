{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $name := printf "%s-agent" (include "berth.name" .) }}
{{- $labels := include "berth.labels" (list . "agent") }}
{{- $caSecret := $agent.caSecret | default .Values.server.tlsSecret }}
{{- if not (or $agent.server .Values.server.enabled) }}
{{- fail "set agent.server, since this release has no server" }}
{{- end }}
{{- if and .Values.server.accessSecret (not (or $agent.server $agent.tokenSecret)) }}
{{- fail "set agent.tokenSecret, since the server has an access file" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  # Two agents would keep superseding each other's snapshots.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "berth.selector" (list . "agent") | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $agent.podAnnotations }}
    spec:
      {{- include "berth.pod" (list . $agent) | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: agent
          {{- include "berth.container" (list . $agent) | nindent 10 }}
          args:
            - agent
            - --server={{ $agent.server | default (printf "%s:7420" (include "berth.host" .)) }}
            - --cluster={{ $agent.cluster }}
            - --scheduler-name={{ $agent.schedulerName }}
            {{- with $agent.profile }}
            - --profile={{ . }}
            {{- end }}
            {{- if $agent.tokenSecret }}
            - --token-file=/etc/berth/token/token
            {{- end }}
            {{- if $caSecret }}
            - --tls-ca=/etc/berth/ca/ca.crt
            {{- end }}
          env: {{ toJson $agent.env }}
          volumeMounts:
            {{- if $agent.tokenSecret }}
            - {name: token, mountPath: /etc/berth/token, readOnly: true}
            {{- end }}
            {{- if $caSecret }}
            - {name: ca, mountPath: /etc/berth/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with $agent.tokenSecret }}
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
{{- end }}
