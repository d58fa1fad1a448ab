{{- with .Values.agent }}
{{- if .enabled }}
{{- $flags := list (printf "--cluster=%v" .cluster) (printf "--scheduler-name=%v" .schedulerName) }}
{{- with .provisioningClass }}
{{- $flags = append $flags (printf "--provisioning-class=%s" .) }}
{{- end }}
{{- include "berth.client" (list $ "agent" $flags) }}
{{- end }}
{{- end }}
