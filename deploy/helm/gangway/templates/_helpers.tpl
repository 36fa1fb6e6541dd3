{{- define "gangway.labels" -}}
app.kubernetes.io/name: gangway
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "gangway.image" -}}
{{ required "set `image` to one that is built from docker/Dockerfile" .Values.image }}
{{- end }}

{{- /* Takes the release's name and a pool's. The name of a Secret may not end in a hyphen. */}}
{{- define "gangway.secret" -}}
{{ join "-" . }}{{ if hasSuffix "-" (last .) }}0.pool{{ end }}
{{- end }}

{{- define "gangway.config" -}}
{{- $pools := list }}
{{- range .Values.pools }}
{{- $defaults := dict "provider" "kubernetes" "image" (include "gangway.image" $) }}
{{- $pools = append $pools (merge (dict "secret" (include "gangway.secret" (list $.Release.Name .name))) . $defaults) }}
{{- end }}
{{- toJson (dict "pool" $pools) }}
{{- end }}

{{- define "gangway.address" -}}
{{- if .Values.store.secret -}}
$(POD).{{ .Release.Name }}.{{ .Release.Namespace }}.svc:7480
{{- else -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}
{{- end }}
