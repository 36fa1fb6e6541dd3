apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
data:
  config.json: {{ include "gangway.config" . | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "gangway.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gangway.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: 1
  selector:
    matchLabels: {{- include "gangway.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gangway.labels" . | nindent 8 }}
      annotations:
        # So that a change to the pools restarts it.
        checksum/config: {{ include "gangway.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: {{ include "gangway.image" . | quote }}
          command:
            - gangway-scheduler
            - --state-dir=/state/gangway
            - --listen=0.0.0.0:7480
            - --advertise={{ .Values.advertise | default (printf "%s.%s.svc:%v" .Release.Name .Release.Namespace .Values.service.port) }}
            - --config=/etc/gangway/config.json
            {{- range .Values.args }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: GANGWAY_ACCESS, value: /state/gangway/client.access}
          ports:
            - {name: grpc, containerPort: 7480}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 1
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /etc/gangway}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ .Values.storage.className | toJson }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
