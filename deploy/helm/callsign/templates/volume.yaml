{{- if not .Values.postgres.secret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "callsign.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callsign.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size | quote }}
{{- end }}
