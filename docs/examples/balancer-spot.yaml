# Runs on Spot, keeps one replica on demand, and adds more there while Spot pods cannot start.
# The Deployments have no `replicas`, so applying this again does not resize them.
apiVersion: balancer.x-k8s.io/v1alpha1
kind: Balancer
metadata:
  name: web
spec:
  replicas: 6
  selector:
    matchLabels: { app: web }
  targets:
    - name: spot
      scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: web-spot }
    - name: on-demand
      scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: web-on-demand }
      minReplicas: 1
  policy:
    policyName: priority
    priorities:
      targetOrder: [spot, on-demand]
    fallback:
      startupTimeoutSeconds: 180
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-spot
spec:
  selector:
    matchLabels: { app: web, capacity: spot }
  template:
    metadata:
      labels: { app: web, capacity: spot }
    spec:
      nodeSelector:
        eks.amazonaws.com/capacityType: SPOT
      containers:
        - name: web
          image: public.ecr.aws/nginx/nginx:stable
          resources:
            requests: { cpu: 100m }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-on-demand
spec:
  selector:
    matchLabels: { app: web, capacity: on-demand }
  template:
    metadata:
      labels: { app: web, capacity: on-demand }
    spec:
      nodeSelector:
        eks.amazonaws.com/capacityType: ON_DEMAND
      containers:
        - name: web
          image: public.ecr.aws/nginx/nginx:stable
          resources:
            requests: { cpu: 100m }
