apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "callsign.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callsign.labels" . | nindent 4 }}
{{- if .Values.discovery.enabled }}
{{- /* The empty namespace stands for all. Releases in different namespaces must not share a role's name. */}}
{{- $name := printf "%s-%s" .Release.Namespace (include "callsign.name" .) }}
{{- range $namespace := .Values.discovery.namespaces | default (list "") }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "callsign.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "callsign.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "callsign.name" $ }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
