# Pods are evicted one at a time. A lone pod may go too, or it would hold up every drain of its machine.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "callsign.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callsign.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "callsign.selector" . | nindent 6 }}
