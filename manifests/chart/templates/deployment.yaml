{{- if and .Values.certificate.injectCaFrom (not .Values.certificate.existingSecret) }}
{{- fail "certificate.injectCaFrom needs certificate.existingSecret, or cert-manager and the webhook would both write caBundle" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "toporoute.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "toporoute.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toporoute.labels" . | nindent 8 }}
    spec:
      serviceAccountName: toporoute
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds 10 }}
      {{- include "toporoute.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "toporoute.labels" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: toporoute
          {{- include "toporoute.containerSettings" . | nindent 10 }}
          args:
            - serve
            - "--host={{ .Values.host }}"
            - --port={{ .Values.port }}
            - --workers={{ .Values.workers }}
            - --shutdown-delay={{ .Values.shutdownDelaySeconds }}
            - --rescue-after={{ ternary .Values.rescue.afterSeconds 0 .Values.rescue.enabled }}
            {{- if .Values.certificate.existingSecret }}
            - --cert-dir=/certs
            {{- else }}
            - --cert-secret={{ include "toporoute.secret" . }}
            {{- end }}
            {{- if include "toporoute.shadow" . }}
            - --shadow
            {{- end }}
            {{- if .Values.oneTopology }}
            - --one-topology
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Patient, since a replaced worker is silent until it has read the whole cluster.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 9
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.certificate.existingSecret }}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- end }}
      volumes:
        # In memory, since the key passes through it on its way to the TLS library.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- with .Values.certificate.existingSecret }}
        - name: certs
          secret: {secretName: {{ . | quote }}, defaultMode: 288}  # 0440: the kubelet keeps root as the owner.
        {{- end }}
