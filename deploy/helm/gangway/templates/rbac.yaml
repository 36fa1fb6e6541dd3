apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
{{- if .Values.pools }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
  # It writes its pools' own Secrets, and can read none.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [patch]
    resourceNames:
      {{- range .Values.pools }}
      - {{ include "gangway.secret" (list $.Release.Name .name) }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- range .Values.pools }}
---
# The scheduler fills it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "gangway.secret" (list $.Release.Name .name) }}
  labels: {{- include "gangway.labels" $ | nindent 4 }}
{{- end }}
