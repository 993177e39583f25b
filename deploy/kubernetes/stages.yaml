# The secret `tensormill-stages` holds TENSORMILL_STAGE_TOKEN. The services are headless, so that
# a gateway shares its calls among the replicas. Slots times the memory limit must fit in the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-frontend
spec:
  replicas: 1
  selector:
    matchLabels: { app: tensormill, component: frontend }
  template:
    metadata:
      labels: { app: tensormill, component: frontend, role: stage }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: frontend
          image: localhost/tensormill:0.1.0
          args: [stage, frontend, "--listen=0.0.0.0:8480", --slots=2, --memory-limit-gb=8]
          envFrom:
            - secretRef: { name: tensormill-stages }
          readinessProbe:
            grpc: { port: 8480 }
          livenessProbe:
            grpc: { port: 8480 }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 17Gi }
          securityContext: { allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata:
  name: tensormill-frontend
spec:
  clusterIP: None
  selector: { app: tensormill, component: frontend }
  ports:
    - { name: grpc, port: 8480 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-optimizer
spec:
  replicas: 1
  selector:
    matchLabels: { app: tensormill, component: optimizer }
  template:
    metadata:
      labels: { app: tensormill, component: optimizer, role: stage }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: optimizer
          image: localhost/tensormill:0.1.0
          args: [stage, optimizer, "--listen=0.0.0.0:8480", --slots=2, --memory-limit-gb=8]
          envFrom:
            - secretRef: { name: tensormill-stages }
          readinessProbe:
            grpc: { port: 8480 }
          livenessProbe:
            grpc: { port: 8480 }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 17Gi }
          securityContext: { allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata:
  name: tensormill-optimizer
spec:
  clusterIP: None
  selector: { app: tensormill, component: optimizer }
  ports:
    - { name: grpc, port: 8480 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-quantizer
spec:
  replicas: 1
  selector:
    matchLabels: { app: tensormill, component: quantizer }
  template:
    metadata:
      labels: { app: tensormill, component: quantizer, role: stage }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: quantizer
          image: localhost/tensormill:0.1.0
          args: [stage, quantizer, "--listen=0.0.0.0:8480", --slots=2, --memory-limit-gb=8]
          envFrom:
            - secretRef: { name: tensormill-stages }
          readinessProbe:
            grpc: { port: 8480 }
          livenessProbe:
            grpc: { port: 8480 }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 17Gi }
          securityContext: { allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata:
  name: tensormill-quantizer
spec:
  clusterIP: None
  selector: { app: tensormill, component: quantizer }
  ports:
    - { name: grpc, port: 8480 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-codegen
spec:
  replicas: 1
  selector:
    matchLabels: { app: tensormill, component: codegen }
  template:
    metadata:
      labels: { app: tensormill, component: codegen, role: stage }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: codegen
          image: localhost/tensormill:0.1.0
          args: [stage, codegen, "--listen=0.0.0.0:8480", --slots=2, --memory-limit-gb=8]
          envFrom:
            - secretRef: { name: tensormill-stages }
          readinessProbe:
            grpc: { port: 8480 }
          livenessProbe:
            grpc: { port: 8480 }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 17Gi }
          securityContext: { allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata:
  name: tensormill-codegen
spec:
  clusterIP: None
  selector: { app: tensormill, component: codegen }
  ports:
    - { name: grpc, port: 8480 }
---
# The stage servers read users' files, so they hear only from the gateway and call nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensormill-stages
spec:
  podSelector:
    matchLabels: { app: tensormill, role: stage }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: tensormill, component: gateway }
