{{- if (.Values.multikueue).enabled }}
{{- include "berth.client" (list . "multikueue" list) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-multikueue
  labels: {{- include "berth.labels" (list . "multikueue") | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, multikueueconfigs]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- end }}
