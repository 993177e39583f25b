# The secret `tensormill-worker` holds TENSORMILL_TOKEN, a worker's token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensormill-worker
spec:
  replicas: 1
  selector:
    matchLabels: { app: tensormill, component: worker }
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    metadata:
      labels: { app: tensormill, component: worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      # Workers in different pods cannot take turns on a processor, so each has a node.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: tensormill, component: worker }
      containers:
        - name: worker
          image: localhost/tensormill:0.1.0
          args: [worker, "--server=http://tensormill:8470", --memory-limit-gb=8]
          envFrom:
            - secretRef: { name: tensormill-worker }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 9Gi }
          securityContext: { allowPrivilegeEscalation: false }
