# The secret `tensormill-stores` holds TENSORMILL_DATABASE, TENSORMILL_REDIS, TENSORMILL_BLOBS and
# the AWS_ variables. docs/deploy.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app: tensormill, component: gateway }
  template:
    metadata:
      labels: { app: tensormill, component: gateway }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8470" }
    spec:
      automountServiceAccountToken: false
      # A service's variables, such as TENSORMILL_PORT, would be taken for settings.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: gateway
          image: localhost/tensormill:0.1.0
          args:
            - serve
            - --host=0.0.0.0
            - --port=8470
            - --grpc-port=8471
            - --no-worker
            - --stage=frontend=tensormill-frontend:8480
            - --stage=optimizer=tensormill-optimizer:8480
            - --stage=quantizer=tensormill-quantizer:8480
            - --stage=codegen=tensormill-codegen:8480
          envFrom:
            - secretRef: { name: tensormill-stores }
            - secretRef: { name: tensormill-stages }
          ports:
            - { name: rest, containerPort: 8470 }
            - { name: grpc, containerPort: 8471 }
          readinessProbe:
            httpGet: { path: /readyz, port: rest }
            timeoutSeconds: 5
          # Neither path, since a restart does not bring the database back.
          livenessProbe:
            tcpSocket: { port: rest }
            initialDelaySeconds: 60
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext: { allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata:
  name: tensormill
spec:
  selector: { app: tensormill, component: gateway }
  ports:
    - { name: rest, port: 8470 }
    - { name: grpc, port: 8471, appProtocol: kubernetes.io/h2c }
