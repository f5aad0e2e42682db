{{- if not .Values.adminToken.secret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "callsign.adminSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "callsign.name" . }}-admin
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callsign.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier | quote }}
{{- end }}
