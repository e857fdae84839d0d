# Spreads evenly over three zones. The autoscaler owns the total, so the Balancer has no `replicas`.
apiVersion: balancer.x-k8s.io/v1alpha1
kind: Balancer
metadata:
  name: api
spec:
  selector:
    matchLabels: { app: api }
  targets:
    - name: a
      scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: api-a }
      minReplicas: 1
    - name: b
      scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: api-b }
      minReplicas: 1
    - name: c
      scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: api-c }
      minReplicas: 1
  policy:
    policyName: proportional
    proportions:
      targetProportions: { a: 1, b: 1, c: 1 }
    fallback:
      startupTimeoutSeconds: 120
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: api
spec:
  scaleTargetRef: { apiVersion: balancer.x-k8s.io/v1alpha1, kind: Balancer, name: api }
  minReplicas: 6
  maxReplicas: 30
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api-a
spec:
  selector:
    matchLabels: { app: api, zone: a }
  template:
    metadata:
      labels: { app: api, zone: a }
    spec:
      nodeSelector:
        topology.kubernetes.io/zone: us-east-1a
      containers:
        - name: api
          image: public.ecr.aws/nginx/nginx:stable
          resources:
            requests: { cpu: 100m }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api-b
spec:
  selector:
    matchLabels: { app: api, zone: b }
  template:
    metadata:
      labels: { app: api, zone: b }
    spec:
      nodeSelector:
        topology.kubernetes.io/zone: us-east-1b
      containers:
        - name: api
          image: public.ecr.aws/nginx/nginx:stable
          resources:
            requests: { cpu: 100m }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api-c
spec:
  selector:
    matchLabels: { app: api, zone: c }
  template:
    metadata:
      labels: { app: api, zone: c }
    spec:
      nodeSelector:
        topology.kubernetes.io/zone: us-east-1c
      containers:
        - name: api
          image: public.ecr.aws/nginx/nginx:stable
          resources:
            requests: { cpu: 100m }
