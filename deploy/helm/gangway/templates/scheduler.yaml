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
  {{- if .Values.store.secret }}
  clusterIP: None
  publishNotReadyAddresses: true
  {{- else }}
  type: {{ .Values.service.type }}
  {{- end }}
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
  {{- if .Values.store.secret }}
  replicas: {{ .Values.store.replicas }}
  podManagementPolicy: Parallel
  minReadySeconds: 5
  {{- else }}
  replicas: 1
  {{- end }}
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
      {{- if .Values.store.secret }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gangway.labels" . | nindent 14 }}
      {{- end }}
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
            - --advertise={{ .Values.advertise | default (include "gangway.address" .) }}
            - --config=/etc/gangway/config.json
            {{- range .Values.args }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: GANGWAY_ACCESS, value: /state/gangway/client.access}
            {{- with .Values.store.secret }}
            # By name, so that a Secret which lacks it starts no pod, instead of a cluster in each.
            - {name: GANGWAY_STORE, valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: GANGWAY_STORE}}}
            {{- end }}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: grpc, containerPort: 7480}
          {{- if .Values.store.secret }}
          # A standby does not listen, so there is no probe.
          envFrom:
            - secretRef: {name: {{ .Values.store.secret | quote }}}
          {{- else }}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 1
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /etc/gangway}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
  {{- if .Values.store.secret }}
        - {name: state, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ .Values.storage.className | toJson }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
  {{- end }}
