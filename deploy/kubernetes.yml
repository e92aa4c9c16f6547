# Three replicas on an existing ScyllaDB. First push the Dockerfile's image and name it below, and make
# the secret `blocksieve` with BLOCKSIEVE_STORE, BLOCKSIEVE_STORE_USER, BLOCKSIEVE_STORE_PASSWORD,
# BLOCKSIEVE_STREAM and BLOCKSIEVE_TOKENS. Run `migrate` and `backfill` as docs/operations.md says.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: blocksieve
spec:
  serviceName: blocksieve
  replicas: 3
  # A replica that waits for a backfill must not hold the others up.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: blocksieve}
  template:
    metadata:
      labels: {app: blocksieve}
    spec:
      # They would set BLOCKSIEVE_* variables of their own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: blocksieve
          image: blocksieve:0.3.0
          args: [serve, --listen, "0.0.0.0:2490", --advertise, "http://$(POD_IP):2490"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - secretRef: {name: blocksieve}
          ports:
            - {name: http, containerPort: 2490}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # From Capacity in docs/performance.md: serving, and a rebuild's peak.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            # A large repository is unpacked here while it is fetched.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: blocksieve
spec:
  selector: {app: blocksieve}
  ports:
    - {name: http, port: 2490, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: blocksieve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: blocksieve}
