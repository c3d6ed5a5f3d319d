# A worker's volume only spares it the download of checkpoints. Workers past the partition count idle.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keepworth-worker
spec:
  replicas: 2
  serviceName: keepworth-worker
  podManagementPolicy: Parallel
  # A volume that outlived its worker would keep text that erasure cannot reach.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector:
    matchLabels: {app.kubernetes.io/name: keepworth, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: keepworth, app.kubernetes.io/component: worker}
    spec:
      enableServiceLinks: false  # They would set KEEPWORTH_PORT to the Service's address.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: keepworth, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: keepworth
          args: [worker]
          envFrom:
            - configMapRef: {name: keepworth}
            - secretRef: {name: keepworth}
          ports:
            - {name: http, containerPort: 8750}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: keepworth-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: keepworth, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8750, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keepworth-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: keepworth, app.kubernetes.io/component: worker}
